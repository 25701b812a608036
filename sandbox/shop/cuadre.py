"""The shop's client of Cuadre's API."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import orjson

Json = dict[str, Any]

# Cuadre answers without waiting for the provider, so a slow call is a lost one.
TIMEOUT_SECONDS = 10
# These judge the request itself. Any other error, a 401 or 429 too, may pass.
FINAL_STATUSES = (400, 404, 409)


class Refused(Exception):
    """Cuadre did nothing, and the same request would be refused again."""

    def __init__(self, problem: Json) -> None:
        super().__init__(problem.get("detail") or problem["code"])
        self.problem = problem


class Unavailable(Exception):
    """The request may or may not have taken effect. Send it again under the same key."""


class Cuadre:
    _session: aiohttp.ClientSession

    def __init__(self, url: str, api_key: str) -> None:
        self.url = url.rstrip("/")
        self._authorization = {"Authorization": f"Bearer {api_key}"}

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        timeout = aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)
        async with aiohttp.ClientSession(headers=self._authorization, timeout=timeout) as self._session:
            yield

    async def get(self, path: str, **query: str | int) -> Json:
        return await self._request("GET", path, params=query)

    async def post(self, path: str, body: Json, *, key: str) -> Json:
        """`key` names the intention, not the try: every retry of one intention must send the same key."""
        return await self._request("POST", path, json=body, headers={"Idempotency-Key": key})

    async def _request(self, method: str, path: str, **options: Any) -> Json:
        try:
            async with self._session.request(method, self.url + path, **options) as response:
                if response.status in FINAL_STATUSES:
                    raise Refused(await response.json(content_type="application/problem+json"))
                response.raise_for_status()
                return orjson.loads(await response.read())
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise Unavailable(f"{method} {path}: {error or 'timed out'}") from error
