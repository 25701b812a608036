"""What one buyer and their shop do with one order. The seed and the order's number decide all of it."""

import asyncio
import itertools
import random
from collections.abc import Sequence
from contextlib import suppress

from sandbox.drill.client import Client, Json, Left

GOOD, DECLINED, CHALLENGED = "pm_card_visa", "pm_card_visa_chargeDeclined", "pm_card_threeDSecure2Required"
FAILS_LATER = "pm_sandbox_refund_fails_later"
# In hundredths.
TOKENS = {
    GOOD: 74,
    DECLINED: 8,
    CHALLENGED: 8,
    "pm_sandbox_lost_response": 4,
    "pm_sandbox_noisy_webhooks": 3,
    "pm_sandbox_silent": 2,
    FAILS_LATER: 1,
}
# Every provider writes these as ISO 4217 does, so the auditor needs no table of scales.
CURRENCIES = ("EUR", "USD", "JPY")


class Order:
    def __init__(
        self, client: Client, accounts: Sequence[str], seed: int, number: int, return_url: str
    ) -> None:
        self._client, self._dice = client, random.Random(f"{seed}:{number}")
        self._name, self._keys = f"D-{number}", itertools.count()
        self._payment = ""
        self._request: Json = {
            "order": self._name,
            "amount": self._dice.randrange(1000, 50_000),
            "currency": self._dice.choice(CURRENCIES),
            "payment_method": self._dice.choices(list(TOKENS), list(TOKENS.values()))[0],
            "capture": "manual" if self._chance(0.35) else "automatic",
            "provider_account": self._dice.choice(accounts),
            "return_url": return_url,
        }
        if self._chance(0.15):
            self._request["customer_email"] = f"{self._name}@buyers.example"

    async def play(self) -> None:
        with suppress(Left):
            await self._submit()
            if self._chance(0.03):
                # At once, so that it races the authorization.
                await self._ask("cancel")
                return
            await self._get_past_the_bank()
            if self._request["capture"] == "manual":
                await self._wait_for("authorized")
                if self._chance(0.12):
                    await self._ask("cancel")
                    return
                part = {"amount": self._request["amount"] * 3 // 4} if self._chance(0.25) else {}
                await self._ask("capture", **part)
            if self._chance(0.12) or self._request["payment_method"] == FAILS_LATER:
                await self._refund()

    async def _submit(self) -> None:
        answer = await self._post("/v1/payments", self._request)
        if self._chance(0.05):
            # The checkout died, and the buyer starts again.
            answer = await self._post("/v1/payments", self._request)
        self._payment = answer.get("id") or answer["payment"]

    async def _get_past_the_bank(self) -> None:
        declined = self._request["payment_method"] == DECLINED
        if self._request["payment_method"] == CHALLENGED:
            payment = await self._wait_for("requires_action")
            if self._chance(0.1):
                raise Left
            declined = self._chance(0.2)
            details = await self._client.answer_challenge(payment["next_action"]["url"], passed=not declined)
            await self._ask("authentication", details=details)
        if declined:
            await self._wait_for("failed")
            if self._chance(0.2):
                raise Left
            await self._ask("attempts", payment_method=GOOD)

    async def _refund(self) -> None:
        quarter = (await self._wait_for("captured"))["captured_amount"] // 4
        await self._ask("refunds", amount=quarter)
        if self._chance(0.3):
            # The same amount again is another refund, and must not be taken for a repeat.
            await self._ask("refunds", amount=quarter)
        if self._chance(0.2):
            await self._ask("refunds")

    async def _ask(self, action: str, **body: object) -> None:
        await self._post(f"/v1/payments/{self._payment}/{action}", body)

    async def _post(self, path: str, body: Json) -> Json:
        """Sometimes twice at once under one key, like a double click."""
        request = self._name, f"{self._name}-{next(self._keys)}", path, body
        if self._chance(0.05):
            await asyncio.gather(*(self._client.post(*request) for _ in range(2)), return_exceptions=True)
        return await self._client.post(*request)

    async def _wait_for(self, status: str) -> Json:
        return await self._client.wait_for(self._name, self._payment, status)

    def _chance(self, probability: float) -> bool:
        return self._dice.random() < probability
