"""One child process, which can be started, stopped, killed and frozen, and does not outlive us for long."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, Self

import psutil

from config.launcher.errors import CannotStart

# Enough for PostgreSQL to recover from a crash on a busy machine.
START_SECONDS = 120
# A job's lease: by then a worker has seen its calls through, or they are another's to make.
STOP_SECONDS = 30
# A child whose launcher was killed has lost its servers too, so waiting longer saves nothing.
ORPHAN_SECONDS = 5
POLL_SECONDS = 0.03
SHOWN_LOG_LINES = 15

_STOP_ORPHAN = f"""
kill -s CONT -- "-$1"; kill -s "$2" "$1"
n=0; while [ $((n += 1)) -le {ORPHAN_SECONDS * 10} ] && kill -0 "$1"; do sleep 0.1; done
kill -s KILL -- "-$1"
"""


class Watchdog:
    """A shell that waits on a pipe from this process. However we end, the pipe closes and the script runs."""

    def __init__(self, script: str, *arguments: object) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", f"read _; {script}", "cuadre-watchdog", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )

    def dismiss(self) -> None:
        self._shell.kill()
        self._shell.communicate()


class Process:
    stop_signal = signal.SIGTERM

    def __init__(
        self,
        role: str,
        command: Sequence[str | Path],
        *,
        log: Path | None,
        ready: Callable[[], bool] = lambda: True,
        **options: Any,
    ) -> None:
        """With no `log` it writes to our own output. `options` go to Popen."""
        self.role, self.command, self.log, self.options = role, command, log, options
        self._ready = ready
        self._running: tuple[subprocess.Popen[bytes], Watchdog] | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int | None:
        """The parent's pid, while it lives."""
        return self._running[0].pid if self._running and self._running[0].poll() is None else None

    def pids(self) -> list[int]:
        """The parent, then all its descendants."""
        if pid := self.pid:
            with suppress(psutil.NoSuchProcess):
                return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
        return []

    def start(self) -> None:
        self.launch()
        self.wait_until_ready()

    def launch(self) -> None:
        """Start without waiting, unless it is running."""
        if self.pid:
            return
        self.kill()  # the children that a dead parent left behind
        with self.log.open("ab") if self.log else nullcontext() as output:
            # In a group of its own, so that Ctrl-C reaches only the launcher, which stops things in order.
            # Not a session: Linux shares the cores equally between those, whatever a process's priority.
            child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
                **self.options,
            )
        self._running = child, Watchdog(_STOP_ORPHAN, child.pid, self.stop_signal.name.removeprefix("SIG"))

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.pid and time.monotonic() < deadline:
            if self._ready():
                return
            time.sleep(POLL_SECONDS)
        problem = f"was not ready after {START_SECONDS} seconds" if self.pid else "exited as it started"
        raise CannotStart("\n".join([f"The {self.role} process {problem}.", *self.last_logged()]))

    def last_logged(self) -> list[str]:
        return self.log.read_text(errors="replace").splitlines()[-SHOWN_LOG_LINES:] if self.log else []

    def stop(self) -> None:
        stop_together([self])

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        """Stop for good."""
        self.stop()

    def kill(self) -> None:
        """`kill -9` of the parent and all its descendants."""
        if self._running:
            child, watchdog = self._running
            self._signal_all(signal.SIGKILL)
            # macOS refuses to signal a group that has only zombies left.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            watchdog.dismiss()
            self._running = None

    def freeze(self) -> None:
        """It keeps its connections open and answers nothing, until `thaw`."""
        self._signal_all(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal_all(signal.SIGCONT)

    def _signal_all(self, number: signal.Signals) -> None:
        # By pid, since each PostgreSQL backend leaves its parent's process group.
        for pid in self.pids():
            with suppress(ProcessLookupError):
                os.kill(pid, number)


def stop_together(processes: Sequence[Process]) -> None:
    """Ask each to finish its work, and kill what is left after STOP_SECONDS."""
    for process in processes:
        process.thaw()
        if pid := process.pid:
            # Only the parent: a signal to Celery's pool would cut its tasks short.
            os.kill(pid, process.stop_signal)
    deadline = time.monotonic() + STOP_SECONDS
    while any(process.pid for process in processes) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    for process in processes:
        process.kill()
