"""A storefront's client that retries under the same key, and writes down every answer for the auditor."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any
from urllib.parse import parse_qsl, urlsplit

import aiohttp
import orjson

Json = dict[str, Any]

FIRST_RETRY_SECONDS = 0.25
# On two full cores, an earlier look nearly always finds the payment as it was.
FIRST_LOOK_SECONDS = 2.0
# Polling any faster would take most of a small machine.
LONGEST_WAIT_SECONDS = 12.0
# Long enough for two leases of killed workers to run out. Then the buyer leaves, and the order stays as it is.
PATIENCE_SECONDS = 90
TRY_AGAIN = (429, 503)


class Left(Exception):
    """The order goes no further: a request was refused, or its payment did not get where it was expected."""


class Client:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        browsers: aiohttp.ClientSession,
        url: str,
        api_key: str,
        answers: IO[bytes],
        tries: IO[bytes],
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.patient, self.unanswered, self.loading_pages = True, 0, 0
        # Buyers have connections of their own, since the checkout page holds one while it waits.
        self.browsers = browsers
        self._session, self._url, self._answers, self._tries = session, url, answers, tries
        self._headers = {"Authorization": f"Bearer {api_key}", "Content-Type": "application/json"}

    async def post(self, order: str, key: str, path: str, body: Json, *, must_fail: bool = False) -> Json:
        self.unanswered += 1
        status, answer = await self._ask("POST", path, {"Idempotency-Key": key}, orjson.dumps(body))
        self.unanswered -= 1
        told = {name: answer.get(name) for name in ("id", "amount", "code")}
        self.note_answer(
            order=order, key=key, path=path, body=body, status=status, must_fail=must_fail, **told
        )
        self.counts["acknowledged" if status < 300 else "refused"] += 1
        if status >= 300 and answer.get("code") != "order_has_payment":
            raise Left
        return answer

    async def wait_for(self, order: str, payment_id: str, *wanted: str) -> Json:
        """The payment, once it rests in one of these statuses."""
        path = f"/v1/payments/{payment_id}"
        return await self._poll(
            order, path, lambda found: found["status"] in wanted and not found["processing"]
        )

    async def wait_for_saved_method(self, customer: str) -> Json:
        listed = await self._poll(
            customer, f"/v1/payment_methods?customer={customer}", lambda found: found["data"]
        )
        return listed["data"][0]

    async def remove_saved_method(self, customer: str, method_id: str) -> None:
        status, _ = await self._ask("DELETE", f"/v1/payment_methods/{method_id}", {})
        self.note_answer(order=customer, removal=True, id=method_id, status=status)

    async def _poll(self, order: str, path: str, is_ready: Callable[[Json], object]) -> Json:
        waits, deadline = doubling(FIRST_LOOK_SECONDS), time.monotonic() + PATIENCE_SECONDS
        while True:
            await asyncio.sleep(waits())
            status, found = await self._ask("GET", path, {})
            if status != 200:
                self.note_answer(order=order, key="", path=path, status=status)
                raise Left
            if is_ready(found):
                return found
            if not self.patient or time.monotonic() > deadline:
                raise Left

    async def answer_challenge(self, url: str, *, passed: bool) -> Json:
        """Play the buyer at the bank's page, and return what the browser brings back."""
        form = {"result": "pass" if passed else "fail"}
        async with self._session.post(url, data=form, allow_redirects=False) as page:
            return dict(parse_qsl(urlsplit(page.headers.get("Location", "")).query))

    async def _ask(
        self, method: str, path: str, headers: Json, body: bytes | None = None
    ) -> tuple[int, Json]:
        waits = doubling(FIRST_RETRY_SECONDS)
        while True:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self._session.request(
                    method, self._url + path, headers=self._headers | headers, data=body
                ) as answer:
                    content = await answer.read()
                if answer.status not in TRY_AGAIN:
                    return answer.status, orjson.loads(content) if answer.status < 500 else {}
            self.counts["retries"] += 1
            await asyncio.sleep(waits())

    def note_answer(self, **answer: Any) -> None:
        self._answers.write(orjson.dumps(answer, option=orjson.OPT_APPEND_NEWLINE))

    def note_try(self, **tried: Any) -> None:
        self._tries.write(orjson.dumps(tried, option=orjson.OPT_APPEND_NEWLINE))


def doubling(first: float) -> Callable[[], float]:
    waits = (first * 2**n for n in range(6))
    return lambda: min(next(waits, LONGEST_WAIT_SECONDS), LONGEST_WAIT_SECONDS)
