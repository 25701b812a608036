"""Claims TCP ports, so that two launchers that start at the same moment never pick the same one."""

import random
import socket
from contextlib import ExitStack, suppress

from config.launcher.errors import CannotStart

LOOPBACK = "127.0.0.1"
# Below the range of outgoing connections, one of which could take a port while its server restarts.
SPARE = range(20_000, 32_000)
TRIES = 100


class Ports:
    """A run of ports, ours until `release` or the end of this process.

    The claim is a UDP socket with the same number, which leaves the TCP port to the server. A failed bind
    would not do instead: granian listens with SO_REUSEPORT, so a second one would share the port silently.
    """

    def __init__(self, first: int, count: int = 1, host: str = LOOPBACK) -> None:
        self.first = first
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with ExitStack() as claims:
            for port in range(first, first + count):
                try:
                    claims.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind((LOOPBACK, port))
                    socket.create_server((host, port), family=family).close()
                except (OSError, OverflowError) as error:
                    raise CannotStart(f"Cannot listen on port {port} of {host}: {error}") from None
            self.release = claims.pop_all().close

    @classmethod
    def free(cls, count: int = 1, *, prefer: int | None = None) -> "Ports":
        for first in filter(None, [prefer, *random.SystemRandom().sample(SPARE, TRIES)]):
            with suppress(CannotStart):
                return cls(first, count)
        raise CannotStart(f"No port between {SPARE.start} and {SPARE.stop} is free.")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
