"""The command line of `cuadre up` and `cuadre demo`."""

import argparse
import ipaddress
import signal
import sys
from pathlib import Path

from config.launcher.errors import CannotStart
from config.launcher.ports import LOOPBACK
from config.launcher.up import run_up

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def port(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 65_536):
        raise argparse.ArgumentTypeError("write a number from 1 to 65535")
    return int(text)


def address(text: str) -> str:
    return LOOPBACK if text == "localhost" else str(ipaddress.ip_address(text))


def launch(arguments: list[str], *, home: Path) -> int:
    parser = argparse.ArgumentParser(prog="cuadre")
    commands = parser.add_subparsers(dest="command", required=True)
    up = commands.add_parser(
        "up",
        description="Run the whole service on this machine, and keep its data in CUADRE_HOME. "
        "It starts a private PostgreSQL and Redis, unless DATABASE_URL and REDIS_URL are set.",
    )
    up.add_argument("--port", type=port, default=8000, help="The port to listen on (%(default)s).")
    up.add_argument(
        "--host", type=address, default=LOOPBACK, help="The IP address to listen on (%(default)s)."
    )
    demo = commands.add_parser(
        "demo", description="Run the service on throwaway data, with simulated providers and a shop."
    )
    demo.add_argument(
        "--port", type=port, help="The API's port. The sandbox and the shop take the next two (8000 if free)."
    )
    demo.add_argument(
        "--check", action="store_true", help="Exit after the stories, with 1 if one went wrong."
    )
    options = parser.parse_args(arguments)

    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    for number in STOP_SIGNALS:
        # nohup asks that a hang-up be ignored.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    try:
        if options.command == "up":
            run_up(home, port=options.port, host=options.host)
        from sandbox.demo.run import run_demo

        return run_demo(home, port=options.port, check=options.check)
    except KeyboardInterrupt:
        # A check that was cut short has not passed.
        return 1 if getattr(options, "check", False) else 0
    except (CannotStart, OSError) as error:
        print(f"cuadre: {error}", file=sys.stderr)
        return 1


def _interrupt(*_: object) -> None:
    # Only once, since make and the terminal may each send one, and the second would cut the stop short.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt
