"""Puts one web process together."""

from collections.abc import Iterable
from typing import Any

from config import machine_urls, wsgi
from config.serving import bodies
from config.serving.api_server import ApiServer
from config.serving.observed import Application
from config.serving.pooled_server import CheckoutServer, PooledServer
from config.serving.waiting_room import WaitingRoom
from console.monitoring import alerts
from core.gc_tuning import tune_gc
from core.scheduling import schedule_as_batch
from payments.checkout.views import PREFIX as CHECKOUT_PREFIX
from payments.restore_guard.hold import keep_mark_from_this_process


def build(*, threads: int, backpressure: int) -> Application:
    schedule_as_batch()
    # Even a caller who fills its share of all three queues leaves room for the others.
    api = ApiServer(wsgi.application, threads=threads, per_caller=max(1, backpressure // 4))
    console = PooledServer(wsgi.application, at_once=threads, waiting=max(1, backpressure // 8))
    checkout = CheckoutServer(wsgi.application, waiting=max(1, backpressure // 8))

    def serve(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path == "/healthz":
            # It needs no connection, and must not wait behind requests that wait for the database.
            return wsgi.application(environ, start_response)
        # Django takes a method in either case, so all that comes before it must see the same one.
        method = environ["REQUEST_METHOD"] = environ["REQUEST_METHOD"].upper()
        if method != "GET":
            environ["wsgi.input"] = bodies.TimedBody(environ)
        # The server allows any number of zeros in front, and `int` does not.
        environ["CONTENT_LENGTH"] = environ.get("CONTENT_LENGTH", "").lstrip("0")
        if path.startswith(CHECKOUT_PREFIX):
            return checkout(environ, start_response)
        return (api if path.startswith(machine_urls.PREFIXES) else console)(environ, start_response)

    alerts.watch_from_this_process()
    bodies.watch_from_this_process()
    keep_mark_from_this_process()
    tune_gc()
    return WaitingRoom(serve, seats=max(2, backpressure // 4))
