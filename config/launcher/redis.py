"""A private Redis on loopback. It restarts empty, so `cuadre up` keeps the high-water mark in a folder too."""

from functools import partial
from pathlib import Path

from config.launcher import programs
from config.launcher.files import kept_secret, write_private
from config.launcher.ports import LOOPBACK, Ports, is_listening
from config.launcher.process import Process


class Redis(Process):
    """It keeps its port until `close`, and its password for as long as the folder exists."""

    def __init__(self, folder: Path) -> None:
        program = programs.installed_redis()
        if program is None:
            raise programs.missing("Redis", apt="redis-server", brew="redis")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        password = kept_secret(folder / "password")
        self._ports = Ports.free()
        self.port = self._ports.first
        self.url = f"redis://default:{password}@{LOOPBACK}:{self.port}/0"
        # In a file, since anyone can read a command line.
        write_private(
            folder / "redis.conf", f'bind {LOOPBACK}\nport {self.port}\nrequirepass {password}\nsave ""\n'
        )
        super().__init__(
            "redis",
            [program, "redis.conf"],
            log=folder.with_name(f"{folder.name}.log"),
            ready=partial(is_listening, self.port),
            cwd=folder,
        )

    def close(self) -> None:
        super().close()
        self._ports.release()

    def empty(self) -> None:
        # Not at the top, where it would cost `cuadre up` 10 MB.
        import redis

        with redis.Redis.from_url(self.url, socket_timeout=5, retry=None) as client:
            client.flushall()
