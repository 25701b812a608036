"""Holds back the answers that views have put off (payments/services/waiting.py).

A request that waits here has only the server's thread that belongs to its connection, asleep. One thread with
one database connection watches the payments of them all.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from django.db import connections
from django.http import HttpResponse

from config.serving.observed import Application, send
from core.db import timeouts
from payments.services import waiting
from payments.services.waiting import Wait

logger = logging.getLogger(__name__)

# Small beside the provider's call that a request waits for.
POLL_SECONDS = 0.05
# The watching thread gives up its connection when nobody has waited for this long.
IDLE_SECONDS = 5
# Past its deadline by this much, a request stops counting on the watching thread.
GRACE_SECONDS = 1


class WaitingRoom:
    def __init__(self, application: Application, *, seats: int) -> None:
        """A request that finds no seat is answered at once. One API key gets at most half of the seats."""
        self._application, self._seats = application, seats
        self._waits: set[Wait] = set()
        self._seats_of = Counter[str]()
        self._changed = threading.Condition()
        threading.Thread(target=self._watch, name="waiting room", daemon=True).start()

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        waits: list[Wait] = []
        environ[waiting.WAITS] = waits
        head: list[Any] = []
        body = self._application(environ, lambda *given: head.extend(given))
        # The buyers' pages have no key, and so share one half.
        if waits and (response := self._wait(waits[-1], environ.get("HTTP_AUTHORIZATION", ""))):
            if hasattr(body, "close"):
                body.close()
            return send(response, start_response)
        start_response(*head)
        return body

    def _wait(self, wait: Wait, caller: str) -> HttpResponse | None:
        with self._changed:
            if len(self._waits) >= self._seats or self._seats_of[caller] >= self._seats / 2:
                return None
            self._waits.add(wait)
            self._seats_of[caller] += 1
            self._changed.notify()
        wait.ended.wait(wait.deadline + GRACE_SECONDS - time.monotonic())
        with self._changed:
            self._waits.remove(wait)
            self._seats_of -= Counter([caller])
        return wait.response

    def _watch(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waits, IDLE_SECONDS)
                waits = list(self._waits)
            if not waits:
                connections.close_all()
                continue
            try:
                with timeouts.limited(timeouts.REQUEST):
                    waiting.answer_due([wait for wait in waits if not wait.ended.is_set()])
            except Exception:
                logger.warning("could not read the payments that requests wait for", exc_info=True)
                connections.close_all()
                time.sleep(GRACE_SECONDS)
            time.sleep(POLL_SECONDS)
