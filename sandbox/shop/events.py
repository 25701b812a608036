"""Hear from Cuadre, by push and by the feed, and send it what the shop decided."""

import asyncio
import logging
from contextlib import suppress

import orjson
from aiohttp import web
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from sandbox.shop.cuadre import Cuadre, Json, Refused, Unavailable
from sandbox.shop.store import Store

# Pushes bring the news. The feed only fills what they missed, so it can be read slowly.
FEED_SECONDS = 10
FEED_PAGE_SIZE = 500
RETRY_SECONDS = 2

log = logging.getLogger(__name__)


class Events:
    def __init__(self, store: Store, cuadre: Cuadre, secret: str) -> None:
        self._store, self._cuadre = store, cuadre
        self._webhook = Webhook(secret)
        self._decided = asyncio.Event()

    async def receive(self, request: web.Request) -> web.Response:
        """Verify the raw bytes, commit, and only then answer. Any other answer brings the event again."""
        body = await request.read()
        try:
            self._webhook.verify(body, dict(request.headers), json_parse=False)
        except WebhookVerificationError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        if self._store.consume_pushed(orjson.loads(body)):
            self._decided.set()
        return web.Response(status=204)

    async def follow_feed(self) -> None:
        while True:
            try:
                await self._catch_up()
            except (Refused, Unavailable) as error:
                log.info("The event feed cannot be read now: %s", error)
            except Exception:
                log.exception("The event feed could not be stored")
            await asyncio.sleep(FEED_SECONDS)

    async def _catch_up(self) -> None:
        has_more = True
        while has_more:
            cursor = self._store.cursor()
            page = await self._cuadre.get(
                "/v1/events", limit=FEED_PAGE_SIZE, **{"cursor": cursor} if cursor else {}
            )
            self._store.consume_page(page["data"], page["next"])
            self._decided.set()
            has_more = page["has_more"]

    async def send_decisions(self) -> None:
        """A decision is stored before it is sent, so a crash in between only delays it."""
        while True:
            self._decided.clear()
            try:
                for order in self._store.unsent_decisions():
                    await self._send(order)
            except Unavailable as error:
                log.warning("A decision will be sent again: %s", error)
            except Exception:
                log.exception("A decision could not be marked as sent")
            with suppress(TimeoutError):
                async with asyncio.timeout(RETRY_SECONDS):
                    await self._decided.wait()

    async def _send(self, order: Json) -> None:
        payment, decision = order["payment"], order["decision"]
        try:
            await self._cuadre.post(f"/v1/payments/{payment}/{decision}", {}, key=f"{decision}-{payment}")
        except Refused as refusal:
            # The payment moved on meanwhile, and an event will say how.
            log.warning("Cuadre refused to %s order %s: %s", decision, order["id"], refusal)
        self._store.mark_sent(order)
