"""The drill's first fault: a backup is restored under the running service, and nobody tells Cuadre.

It comes before the traffic because it really loses requests, and only a complete record brings them all back.
The auditor judges its orders with the rest.
"""

import asyncio
import subprocess
from typing import NamedTuple

import orjson

from config.launcher import programs
from config.launcher.errors import CannotStart
from config.launcher.service import CUADRE
from sandbox.demo.storefront import Storefront, eventually, expect
from sandbox.drill import settling
from sandbox.drill.buyer import Buyer
from sandbox.drill.client import Client, Json
from sandbox.drill.orders import GOOD
from sandbox.drill.stage import Stage

# The restore locks every table, so it can deadlock with the running service and be rolled back.
RESTORE_TRIES = 5
_ALERT = "SELECT summary FROM console_alert WHERE kind = 'restored_database'"


class Request(NamedTuple):
    order: str
    key: str
    path: str
    body: Json


async def strike(stage: Stage, client: Client) -> None:
    """Raises WentWrong if Cuadre takes a request from the restored database, or sends no alert."""
    backup, shop = stage.folder / "backup.dump", Storefront(stage)
    await asyncio.to_thread(_run, stage, "pg_dump", "--format=custom", f"--file={backup}")
    sales = await asyncio.gather(
        *(_sell_and_refund(client, each, by_link) for each in stage.account_ids for by_link in (False, True))
    )
    answered = [each for sale in sales for each in sale]
    await asyncio.to_thread(settling.drain, stage)
    record = shop.get("/v1/events", limit="500")["data"]
    record += [answer | {"idempotency_key": request.key} for request, answer in answered]

    await asyncio.to_thread(
        _run, stage, "pg_restore", "--clean", "--single-transaction", str(backup), tries=RESTORE_TRIES
    )
    for request, _ in answered:
        repeat = shop.send(request.path, request.body, key=request.key)
        expect(f"{request.key} after the restore", repeat.status, 503)
    await asyncio.to_thread(eventually, "the alert of the restore", lambda: stage.sql(_ALERT))

    await asyncio.to_thread(_recover, stage, record)
    for request, first in answered:
        expect(f"{request.key} after the recovery", (await client.post(*request))["id"], first["id"])


async def _sell_and_refund(client: Client, account_id: str, by_link: bool) -> list[tuple[Request, Json]]:
    order = f"R-{account_id}{'-link' if by_link else ''}"
    body = {"order": order, "amount": 10_000, "currency": "EUR", "capture": "automatic"}
    body |= {
        "payment_method": None if by_link else GOOD,
        "provider_account": account_id,
        "return_url": "https://shop.example/back",
    }
    sale = Request(order, f"{order}-sale", "/v1/payments", body)
    payment = await client.post(*sale)
    if by_link:
        buyer = Buyer(client, order, 0, payment["checkout_url"])
        await buyer.pay(await buyer.open_page((await buyer.offers())[0]), GOOD)
    await client.wait_for(order, payment["id"], "captured")
    refund = Request(order, f"{order}-refund", f"/v1/payments/{payment['id']}/refunds", {"amount": 3000})
    return [(sale, payment), (refund, await client.post(*refund))]


def _recover(stage: Stage, record: list[Json]) -> None:
    (file := stage.folder / "record.jsonl").write_bytes(b"\n".join(map(orjson.dumps, record)))
    [accounts] = stage.sql("SELECT array_agg(id) FROM core_provideraccount WHERE provider <> 'stripe'")
    stage.must_run(CUADRE, "recover", "--record", str(file), "--vouch", *accounts, what="`cuadre recover`")


def _run(stage: Stage, program: str, *arguments: str, tries: int = 1) -> None:
    installed = programs.installed_postgres()
    command = [str(installed[max(installed)] / program), f"--dbname={stage.database.url}", *arguments]
    for _ in range(tries):
        if not (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            return
    raise CannotStart(f"{program} failed.\n{done.stderr}")
