from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from core.ids import ID_PATTERN, derived_id, first_id_at, id_after, id_at, made_at, new_id
from payments import tags
from payments.api.screening import screen

NOON = datetime(2026, 3, 4, 12, tzinfo=UTC)
TICK = timedelta(microseconds=1)


def short_id_at(moment):
    with time_machine.travel(moment, tick=False):
        return new_id("op")


def long_id_at(moment):
    return id_at("op", moment)


either_length = pytest.mark.parametrize("make", [short_id_at, long_id_at])


def test_short_and_long_ids_sort_together_by_time():
    moments = [NOON + timedelta(seconds=n) for n in range(40)]
    ids = [(long_id_at if n % 2 else short_id_at)(moment) for n, moment in enumerate(moments)]
    assert sorted(ids) == ids
    assert list(map(made_at, ids)) == moments
    assert {len(each) for each in ids} == {22, 30}


@either_length
def test_a_span_of_time_is_a_span_of_ids(make):
    assert first_id_at("op", NOON) < make(NOON) < first_id_at("op", NOON + timedelta(milliseconds=1))


@either_length
def test_an_id_follows_one_from_a_faster_clock(make):
    ahead = make(NOON + timedelta(minutes=5))
    with time_machine.travel(NOON):
        following = id_after("op", ahead)
    assert following > ahead and made_at(following) == made_at(ahead) + TICK


@either_length
def test_an_id_is_found_whole_in_a_text_and_in_a_tag(make):
    made = make(NOON)
    assert ID_PATTERN.findall(f"unresolved:{made}, and {made}.") == [made, made]
    assert tags.parse(f"cuadre-1a2b3c4d-{made}") == ("1a2b3c4d", made)


def test_an_id_is_never_taken_for_a_card_number(monkeypatch):
    # Its time has only decimal digits here, and one of these ten tails would complete a card's check digit.
    for last in range(10):
        monkeypatch.setattr("core.ids._random.randbytes", lambda _, last=last: bytes([1, 2, 3, 4, 5, last]))
        with time_machine.travel(NOON):
            made = id_after("op", "op_6641234567890abcdef")
        screen({"capture": made})
        assert made.startswith("op_6641234567891")


def test_the_start_of_a_providers_reference_is_no_id():
    assert not ID_PATTERN.search(f"pi_{'4c' * 12}")


def test_a_derived_id_is_what_the_first_release_made():
    assert (
        derived_id("evt", "pay_66415d9c771b9f1a076bedf82a9", "payment.captured")
        == "evt_66415d9c771b9c7a8663f108386"
    )
