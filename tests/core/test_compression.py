import hashlib
import zlib

import pytest

from payments.models import Event
from payments.models.event_codec import EVENT_CODEC
from webhooks.codec import WEBHOOK_CODEC


@pytest.mark.parametrize(
    ("codec", "digest"), [(EVENT_CODEC, "179f7efa0dedb44d"), (WEBHOOK_CODEC, "e50412f21a019987")]
)
def test_the_dictionaries_that_stored_bodies_depend_on_have_not_changed(codec, digest):
    assert hashlib.sha256(codec.dictionary).hexdigest()[:16] == digest


@pytest.mark.parametrize("document", [b"", b'{"id":"evt_1"}', bytes(range(256)) * 400], ids=len)
def test_a_body_opens_whether_it_was_compressed_with_the_dictionary_or_without(document):
    for stored in (WEBHOOK_CODEC.compress(document), zlib.compress(document, 1)):
        assert WEBHOOK_CODEC.decompress(stored) == document


def test_an_event_is_stored_in_under_an_eighth_of_its_size(stripe_world):
    stripe_world.paid()
    event = Event.objects.get(type="payment.captured")
    assert len(event.body) * 8 < len(event.json())
