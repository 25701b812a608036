import json
import logging

import urllib3

from core.monitoring import logs
from tests.fixtures.monitoring import TOKEN, Scrape


def test_the_payments_id_leads_from_the_request_to_the_call_the_receipt_and_the_delivery(world, logged):
    order, other = world.create(capture="automatic"), world.create()
    world.catch_up()
    refund = order.refund()
    world.catch_up()

    lines = logged()
    own = [line for line in lines if line.get("payment") == order.id]
    assert {line["message"] for line in own} == {"request", "provider call", "receipt", "delivery"}
    assert [line["message"] for line in own if line.get("operation") == refund["id"]] == [
        "request",
        "provider call",
    ]
    assert {line.get("payment") or other.id for line in lines} == {order.id, other.id}


def test_reads_are_not_logged_and_a_flood_of_refusals_only_in_part(stripe_world, logged):
    order = stripe_world.create()
    logged()
    assert order.status == "created" and logged() == []
    for _ in range(600):
        stripe_world.api.request("GET", "/v1/nothing")
    assert 0 < len(logged()) < 500


def test_a_terminal_gets_plain_lines(logged, settings, capfd):
    settings.LOG_FORMAT = "text"
    logs.note("delivery", payment="pay_1", result="HTTP 204")
    logs.write_trail()
    try:
        {}["secret"]
    except KeyError:
        logging.getLogger("core").exception("job %s failed", "send:op_1")
    delivery, failure, kind, place = capfd.readouterr().err.splitlines()
    assert delivery.endswith(" info    delivery payment=pay_1 result=HTTP 204")
    assert failure.endswith(" error   job send:op_1 failed logger=core")
    assert kind.strip() == "KeyError" and place.endswith("test_a_terminal_gets_plain_lines")


def test_a_real_web_process_is_ready_without_redis_or_provider_and_its_counts_outlive_it(
    stripe_world, web, scrape
):
    world = stripe_world
    world.sandbox.set_outage("503")
    headers = {"Authorization": f"Bearer {world.api.token}", "Idempotency-Key": "k"}
    made = urllib3.request("POST", f"{web.url}/v1/payments", json=world.request(), headers=headers)
    assert (made.status, urllib3.request("GET", f"{web.url}/readyz").status) == (201, 200)
    world.create()
    scrape()
    theirs = urllib3.request("GET", f"{web.url}/metrics", headers={"Authorization": f"Bearer {TOKEN}"})
    assert Scrape(theirs.data.decode())("requests_total", status="201") == 2

    urllib3.request(
        "POST", f"{web.url}/v1/payments", json=world.request(), headers=headers | {"Idempotency-Key": "l"}
    )
    web.stop()
    assert scrape()("requests_total", status="201") == 3
    lines = [json.loads(line) for line in web.log_file.read_text().splitlines()]
    assert [line["status"] for line in lines if line.get("payment") == made.json()["id"]] == [201]
