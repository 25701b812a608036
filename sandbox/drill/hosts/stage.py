"""The drill's stage with two web hosts and two worker hosts, and the partitions that strike them."""

import time
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from config.launcher.process import Process
from config.launcher.service import is_ready
from core.http.outbound import CALL_SECONDS
from sandbox.drill import stalls
from sandbox.drill.faults import FAULTS, Blow, Fault
from sandbox.drill.hosts import network
from sandbox.drill.hosts.network import HOSTS, WEB_HOSTS
from sandbox.drill.stage import Stage

# Longer than a request waits for the database, so that the web host gives its connections up.
WEB_SECONDS = 18


class HostsStage(Stage):
    """For a process that has run `network.build`."""

    def start(self) -> None:
        network.balance(self.port)
        super().start()

    def add(self, role: str, module: str, *arguments: str, **options: Any) -> Process:
        """Web and the worker get a twin on their second host."""
        if (twin := f"{role}-2") in HOSTS:
            self.add(twin, module, *arguments, **options)
        if role in WEB_HOSTS:
            arguments += ("--host", HOSTS[role].address)
            options["ready"] = partial(is_ready, HOSTS[role].address, self.port)
        return super().add(role, module, *arguments, **options)

    def command_for(self, role: str, *command: str) -> tuple[str, ...]:
        command, host = super().command_for(role, *command), "worker-2" if role == "beat" else role
        return ("sandbox.drill.hosts.enter", host, *command) if host in HOSTS else command


def _ports_of_servers(stage: Stage) -> list[int]:
    return [stage.database.primary.port, stage.database.standby.port, _port(stage.settings["REDIS_URL"])]


def _port(url: str) -> int:
    return urlsplit(url).port or 0


def _isolate_worker(stage: Stage, blow: Blow) -> None:
    """Until its leases have run out, and the other host has been seen to serve the `calls` lane after that."""
    with network.partition("worker"):
        stage.wait_for_work(since=time.time() + stalls.FROZEN_SECONDS, lane="calls")


def _split(stage: Stage, blow: Blow) -> None:
    """The second site still reaches the clients and the providers, and so goes on acting on what it last knew."""
    with network.partition("web-2", "worker-2", ports=_ports_of_servers(stage)):
        time.sleep(stalls.FROZEN_SECONDS)


def _lose_replies(stage: Stage, blow: Blow) -> None:
    with network.partition("worker", "worker-2", ports=[_port(stage.sandbox.url)], one_way=True):
        time.sleep(CALL_SECONDS + blow.seconds)


def _isolate_web(stage: Stage, blow: Blow) -> None:
    with network.partition("web"):
        time.sleep(WEB_SECONDS)


FAULTS_ON_HOSTS = FAULTS | {
    "a worker host cut off": Fault("sites", _isolate_worker),
    "a web and a worker host cut off from PostgreSQL and Redis": Fault("sites", _split),
    "the providers' replies lost on the network": Fault("uplink", _lose_replies),
    "a web host cut off": Fault("web", _isolate_web),
}
