"""Serves the API and webhooks. The server's threads only read bodies and wait; a few of ours do the work."""

import io
import logging
import re
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any, Generic, TypeVar

from config.serving.observed import ARRIVED, Application, observed, send
from core import db
from core.db import timeouts
from core.db.batching import Batcher
from core.http import problems
from core.http.headers import RequestHeaders
from core.http.problems import MAX_BODY_BYTES, Problem
from payments.services import client_tokens
from webhooks import inbox

logger = logging.getLogger(__name__)

# Two kinds of request run in batches. Those that need one statement are kept apart from commands on a
# payment, which may wait for its lock.
_BATCHED = re.compile(
    r"(?P<quick>POST /v1/payments|POST /provider/webhooks/\w+|GET /v1/payments/\w+/status)"
    r"|(?P<command>POST /v1/payments/\w+/\w+)"
)
# For each kind, so that one batch that waits does not stop the rest.
BATCHING_THREADS = 2
BATCH = 64
SLOW_WEBHOOK_THREADS = 2
# Nearly every body is smaller. Only a few larger ones are held at once, which caps the memory of a flood.
SMALL_BODY_BYTES = 64 * 1024
LARGE_BODIES = 16
# A thread that has rested this long may have slept through a failover, and its next caller should not notice.
RESTED_SECONDS = 0.25
# A request that has no answer by then gets a 503, whatever the database is doing.
ANSWER_SECONDS = 8.0
# A request that meets a lock gives up its thread and joins the queue again, for this long.
LOCK_PATIENCE_SECONDS = 3.0
LOCK_PAUSE_SECONDS = 0.05
# In the WSGI environment: whether a lock's time-out is to be raised to the queue, and not answered.
WILL_RETRY = "cuadre.will_retry"
_RETRY = timeouts.REQUEST._replace(lock_seconds=timeouts.AT_ONCE_SECONDS)

T = TypeVar("T")

# A busy queue starts a batch this often, since a commit costs about as much as two requests.
GATHER_SECONDS = 0.04
# Callers that each wait for their last answer send nothing more meanwhile, and gathering only slows them.
FUTILE_TRIES = 3
REST_SECONDS = 1.0


class RequestQueue(Generic[T]):
    """Requests that wait for a thread. Callers are served round-robin, so a flood delays only its sender."""

    def __init__(self, *, per_caller: int, batch: int = 1) -> None:
        self._per_caller, self._batch = per_caller, batch
        self._waiting: OrderedDict[Hashable, deque[T]] = OrderedDict()
        self._length = 0
        self._lock = threading.Lock()
        self._arrived = threading.Condition(self._lock)
        self._taking = threading.Lock()
        self._taken_at = self._resting_until = 0.0
        self._futile = 0

    def join(self, caller: Hashable, item: T) -> bool:
        """Returns False if the caller already has as many waiting as it may."""
        with self._lock:
            if (own := self._waiting.get(caller)) is None:
                own = self._waiting[caller] = deque()
            elif len(own) >= self._per_caller:
                return False
            own.append(item)
            self._length += 1
            # Only one thread takes at a time, and it waits only for the first request.
            if self._length == 1:
                self._arrived.notify()
        return True

    def take(self) -> list[T]:
        """Wait for the next batch: one request from each caller in rotation."""
        with self._taking:
            with self._arrived:
                self._arrived.wait_for(lambda: self._length)
            self._gather()
            with self._lock:
                return [self._next() for _ in range(min(self._length, self._batch))]

    def _next(self) -> T:
        caller, own = self._waiting.popitem(last=False)
        if len(own) > 1:
            self._waiting[caller] = own
        self._length -= 1
        return own.popleft()

    def _gather(self) -> None:
        """The first request after a quiet moment does not wait."""
        now = time.monotonic()
        left = self._taken_at + GATHER_SECONDS - now
        if left > 0 and now >= self._resting_until and self._length < self._batch:
            time.sleep(left / 2)
            halfway = self._length
            if halfway < self._batch:
                time.sleep(left / 2)
                self._futile = 0 if self._length > halfway else self._futile + 1
            if self._futile == FUTILE_TRIES:
                self._futile, self._resting_until = 0, now + REST_SECONDS
        self._taken_at = time.monotonic()


class _Request:
    """One try at answering. It gets a copy of the environment, since a request that meets a lock is run again."""

    met_lock = abandoned = False
    head: tuple[str, Any] = ("500 Internal Server Error", [])
    answer: Iterable[bytes] = ()

    def __init__(self, environ: dict[str, Any], body: bytes, waited: float) -> None:
        self._environ, self._body, self.waited = environ, body, waited
        self.unanswered = threading.Lock()
        self.unanswered.acquire()

    def run(self, application: Application) -> None:
        if self.abandoned:
            return
        own = {"wsgi.input": io.BytesIO(self._body), WILL_RETRY: self.waited < LOCK_PATIENCE_SECONDS}
        try:
            self.answer = application(self._environ | own, self._start)
        except Exception as error:
            self.met_lock = timeouts.is_lock_timeout(error)
            if not self.met_lock:
                logger.exception("a request failed outside its view")

    def _start(self, status: str, headers: Any) -> None:
        self.head = status, headers


class ApiServer:
    def __init__(self, application: Application, *, threads: int, per_caller: int) -> None:
        new_queue = partial(_queue_with_threads, application)
        self._batched: dict[str | None, RequestQueue[_Request]] = {
            kind: new_queue(BATCHING_THREADS, per_caller, BATCH) for kind in _BATCHED.groupindex
        }
        self._the_rest = new_queue(threads, per_caller, 1)
        # A webhook whose signing certificate must be fetched first would hold up its whole batch.
        self._slow_webhooks = new_queue(SLOW_WEBHOOK_THREADS, max(1, per_caller // 4), 1)
        # By whether the caller is known, so that strangers cannot use up the room of the others.
        self._large_bodies = {known: threading.Semaphore(LARGE_BODIES) for known in (True, False)}
        # Only real keys and accounts get here, so it stays small.
        self._known: set[Hashable] = set()

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        environ[ARRIVED] = time.perf_counter()
        # The body is read here, so that a slow sender holds up nobody. The view refuses one that is too long.
        read = environ["wsgi.input"].read
        wanted = (
            environ["REQUEST_METHOD"] == "POST" and int(environ.get("CONTENT_LENGTH") or 0) <= MAX_BODY_BYTES
        )
        body = read(SMALL_BODY_BYTES) if wanted else b""
        if len(body) < SMALL_BODY_BYTES:
            return self._queue_and_wait(environ, body, start_response)
        room = self._large_bodies[_caller_of(environ) in self._known]
        if not room.acquire(blocking=False):
            return _refuse_as_busy(environ, start_response)
        try:
            return self._queue_and_wait(environ, body + read(MAX_BODY_BYTES + 1 - len(body)), start_response)
        finally:
            room.release()

    def _queue_and_wait(self, environ: dict[str, Any], body: bytes, start_response: Any) -> Iterable[bytes]:
        queue, caller = self._queue_for(environ), _caller_of(environ)
        began, waited, pause = time.monotonic(), 0.0, 0.0
        while True:
            request = _Request(environ, body, waited)
            # Anyone can make up a name, so until one has been accepted it waits among all other strangers.
            if not queue.join(caller if caller in self._known else None, request):
                return _refuse_as_busy(environ, start_response)
            if not request.unanswered.acquire(timeout=max(0, ANSWER_SECONDS - waited)):
                # If it has begun it may still be stored, and its repeat then gets that answer.
                request.abandoned = True
                return _give_up(environ, start_response)
            if not request.met_lock:
                break
            pause = min(pause + LOCK_PAUSE_SECONDS, 10 * LOCK_PAUSE_SECONDS)
            time.sleep(pause)
            waited = time.monotonic() - began
        # Not 204, which a browser's preflight gets with no credential.
        if request.head[0].startswith(("200", "201", "202")):
            self._known.add(caller)
        start_response(*request.head)
        return request.answer

    def _queue_for(self, environ: dict[str, Any]) -> RequestQueue[_Request]:
        path = environ["PATH_INFO"]
        if path.startswith("/provider/webhooks/") and inbox.may_wait_for_provider(RequestHeaders(environ)):
            return self._slow_webhooks
        kind = _BATCHED.fullmatch(f"{environ['REQUEST_METHOD']} {path}")
        return self._batched[kind.lastgroup] if kind else self._the_rest


def _caller_of(environ: dict[str, Any]) -> Hashable:
    """An API key, a merchant's buyers together, or else the path: a provider account's, or a probe's."""
    if not environ["PATH_INFO"].startswith("/v1/"):
        return environ["PATH_INFO"]
    token = "".join(environ.get("HTTP_AUTHORIZATION", "").split()[1:])
    return client_tokens.shop_of(token) if token.startswith("ct_") else hash(token)


def _queue_with_threads(
    application: Application, threads: int, per_caller: int, batch: int
) -> RequestQueue[_Request]:
    queue = RequestQueue[_Request](per_caller=per_caller, batch=batch)
    for _ in range(threads):
        threading.Thread(target=_work, args=[application, queue], name="api", daemon=True).start()
    return queue


def _work(application: Application, queue: RequestQueue[_Request]) -> None:
    batcher = Batcher()
    while True:
        rested_from = time.monotonic()
        requests = queue.take()
        try:
            if time.monotonic() - rested_from > RESTED_SECONDS:
                db.drop_unresponsive_connection(timeouts.REQUEST)
            else:
                db.drop_closed_connection()
            # A lock that one of them has waited for already must not hold up the others a second time.
            limits = _RETRY if any(request.waited for request in requests) else timeouts.REQUEST
            batcher.run((partial(request.run, application) for request in requests), limits)
        except BaseException:
            # A panic in a library's Rust is no Exception, and nothing would replace this thread.
            logger.exception("a batch of requests failed")
        for request in requests:
            request.unanswered.release()


@observed
def _refuse_as_busy(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    detail = "Too many of your requests are waiting. Send the same request again."
    return _refuse(Problem(429, "rate_limited", detail, headers={"Retry-After": "1"}), start_response)


@observed
def _give_up(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    return _refuse(problems.database_unavailable(), start_response)


def _refuse(problem: Problem, start_response: Any) -> Iterable[bytes]:
    response = problem.response()
    # A buyer's browser must be able to read it.
    response["Access-Control-Allow-Origin"] = "*"
    return send(response, start_response)
