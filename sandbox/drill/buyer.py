"""A buyer's browser on a payment link and on the providers' pages. It writes down each try for the auditor."""

import asyncio
import re
import time
from contextlib import suppress
from ipaddress import IPv4Address
from typing import NamedTuple
from urllib.parse import urljoin

import aiohttp

from sandbox.drill.client import PATIENCE_SECONDS, TRY_AGAIN, Client, Left, doubling

# From the range that is kept for tests. Each buyer has an address, since Cuadre's limits go by it.
FIRST_ADDRESS, ADDRESSES = IPv4Address("198.18.0.0"), 2**17
FIRST_WAIT_SECONDS = 0.5
_OFFER = re.compile(r'name="provider_account" value="(\w+)">\s*<input[^>]* value="(\w+)"')


class Offer(NamedTuple):
    provider_account: str
    payment_method_type: str


class Reply(NamedTuple):
    status: int
    location: str
    html: str


class Buyer:
    def __init__(self, client: Client, order: str, number: int, link: str) -> None:
        self._client, self._order, self._link = client, order, link
        self._newest_page = ""
        # By each page's URL, the method that it was opened for.
        self._methods: dict[str, str] = {}
        self._headers = {"X-Forwarded-For": str(FIRST_ADDRESS + number % ADDRESSES)}

    async def offers(self) -> list[Offer]:
        if found := _OFFER.findall((await self._visit(self._link)).html):
            return [Offer(*each) for each in found]
        raise Left

    async def open_page(self, offer: Offer) -> str:
        """The URL of the provider's page. If it could not be opened, the buyer chooses it again."""
        self._newest_page = ""
        url, waits = self._link, doubling(FIRST_WAIT_SECONDS)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._client.patient and time.monotonic() < deadline:
            reply = await self._visit(url, offer._asdict() if url == self._link else None)
            if reply.location and not reply.location.startswith(self._link):
                self._newest_page = reply.location
                self._methods[reply.location] = offer.payment_method_type
                return reply.location
            if reply.status == 409 and not _OFFER.search(reply.html):
                # The link has nothing more to offer, as when the first page was paid after all.
                break
            url = reply.location or url
            if url == self._link or not reply.location:
                await asyncio.sleep(waits())
        raise Left

    async def pay(self, page: str, token: str, *, passes_challenge: bool = True) -> str:
        """One try on the provider's page. Returns Cuadre's return URL if the page is done with the buyer."""
        reply = await self._send(page, {"token": token})
        if reply.status == 410:
            return ""
        if "/challenge/" in reply.location:
            reply = await self._send(reply.location, {"result": "pass" if passes_challenge else "fail"})
        back = reply.location if reply.location.startswith(f"{self._link}/return") else ""
        tried = {"page": page, "token": token, "current": page == self._newest_page, "finished": bool(back)}
        self._client.note_try(order=self._order, method=self._methods[page], **tried)
        return back

    async def come_back(self, url: str) -> None:
        # After declined funding, the page asks the buyer to confirm that they have chosen another.
        if '/return"><button' in (await self._visit(url)).html:
            await self._visit(f"{self._link}/return", {"confirm": ""})

    async def _visit(self, url: str, form: dict[str, str] | None = None) -> Reply:
        """One of Cuadre's pages, reloaded until it answers."""
        waits = doubling(FIRST_WAIT_SECONDS)
        while True:
            with suppress(aiohttp.ClientError, TimeoutError):
                reply = await self._send(url, form)
                if reply.status == 429 and form:
                    # It may be the link's own limit, which lasts an hour.
                    return reply
                if reply.status not in TRY_AGAIN:
                    break
            self._client.counts["retries"] += 1
            await asyncio.sleep(waits())
        if reply.status not in (200, 303, 409):
            self._client.note_answer(order=self._order, key="", path="the checkout page", status=reply.status)
            raise Left
        return reply

    async def _send(self, url: str, form: dict[str, str] | None) -> Reply:
        self._client.loading_pages += 1
        try:
            async with self._client.browsers.request(
                "POST" if form else "GET", url, data=form, headers=self._headers, allow_redirects=False
            ) as answer:
                location = answer.headers.get("Location", "")
                return Reply(answer.status, location and urljoin(url, location), await answer.text())
        finally:
            self._client.loading_pages -= 1
