from core.models import Job
from webhooks.models import Receipt
from webhooks.receipts import ConfirmReceipts


def test_a_paypal_webhook_waits_out_an_outage_without_becoming_a_case(make_world):
    world = make_world("paypal")
    world.create(capture="automatic")
    world.work()
    deliveries = world.webhooks()
    assert all(world.post_webhook(delivery).status_code == 200 for delivery in deliveries)

    world.sandbox.set_outage("503")
    world.wait(minutes=30, steps=8)
    assert world.cases() == []
    confirming = Job.objects.filter(id__startswith=ConfirmReceipts.kind)
    assert list(confirming.values_list("error", "faults")) == [("HTTP 503", 0)] * len(deliveries)

    world.sandbox.set_outage(None)
    world.wait(minutes=30, steps=2)
    assert set(Receipt.objects.values_list("status", flat=True)) == {"old_news"}
