"""Tidies up after a launcher that was killed, and so ran no `finally`."""

import subprocess
from collections.abc import Sequence
from typing import IO


class Watchdog:
    """A shell that waits on a pipe from this process. However we end, the pipe closes and the script runs."""

    def __init__(self, script: str, *arguments: object, holding: Sequence[IO[str]] = ()) -> None:
        """The locks in `holding` stay taken until the script has ended."""
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", f"read _; {script}", "cuadre-watchdog", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[file.fileno() for file in holding],
            cwd="/",
            start_new_session=True,
        )

    def dismiss(self) -> None:
        self._shell.kill()
        self._shell.communicate()
