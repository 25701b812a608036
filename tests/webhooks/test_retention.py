from django.utils import timezone

from tests.fixtures.stripe import variant
from webhooks import retention
from webhooks.models import Receipt, open_body


def test_bodies_are_encrypted_and_erased_in_time_unless_their_case_is_open(stripe_world):
    world = stripe_world
    world.create(capture="automatic")
    world.work()
    [delivery] = world.webhooks()
    world.deliver([delivery, variant(world, delivery, event={"type": "payment_intent.rescinded"})])
    settled, in_a_case = Receipt.objects.order_by("id")
    assert open_body(settled) == delivery.body and b"payment_intent" not in bytes(settled.body)

    world.jump(days=89)
    assert retention.erase_bodies(timezone.now()) == 0
    world.jump(days=2)
    assert retention.erase_bodies(timezone.now()) == 1
    assert Receipt.objects.get(body__isnull=False) == in_a_case

    world.deliver([world.sandbox.sign_webhook(delivery.body)])
    assert Receipt.objects.count() == 2
