"""The rules that a provider needs when it cannot be asked, and tells everything by webhook in any order."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import permutations

import pytest

from core.cases.lifecycle import Reason
from payments.models import Kind, Origin, Payment
from payments.providers.base import Capabilities, Method
from payments.providers.facts import About, Fact, Outcome
from payments.rules import requests, schedule
from payments.rules.aggregate import Dossier, Provider, Source
from payments.rules.evidence import decide
from payments.rules.recompute import settling

NOW = datetime(2026, 3, 2, tzinfo=UTC)
DAY = timedelta(days=1)
CAPABILITIES = Capabilities(
    methods={
        "card": Method(delayed_capture=True, partial_capture=True),
        "ideal": Method(delayed_capture=False, partial_capture=False),
    },
    look_up=False,
    key_retention=dict.fromkeys(About, DAY),
    result_deadline=dict.fromkeys(About, DAY),
    hold=DAY,
    cancel_by_tag=True,
    repairs_refunds=True,
    captures_unannounced=True,
)
AUTHORIZED = Fact(About.AUTHORIZE, Outcome.SUCCEEDED, attempt_reference="P1", amount=1000, currency="EUR")


def sent(*, automatic=False, capabilities=CAPABILITIES):
    """A payment whose authorization has left, and has no answer."""
    payment = Payment(
        id="pay_1",
        merchant_id="mer_1",
        account_id="acct_1",
        amount=1000,
        currency="EUR",
        automatic_capture=automatic,
        created_at=NOW,
    )
    dossier = Dossier(payment, [], NOW, lambda _: Provider("any", capabilities))
    given = {"payment_method_type": "ideal" if automatic else "card"}
    attempt = dossier.add(Kind.AUTHORIZE, Origin.API, None, account_id="acct_1", given=given)
    payment.attempt_id = attempt.id
    schedule.begin(dossier, attempt, DAY, DAY)
    return dossier


def hear(dossier, *facts, of=None, source=Source.WEBHOOK):
    for fact in facts:
        decide(dossier, replace(fact, tag=f"cuadre-00000000-{(of or dossier.attempt).id}"), source)


def told(dossier):
    return [event.type for event in dossier.events]


@pytest.mark.parametrize(
    ("automatic", "unannounced", "status", "journals"),
    [(True, True, "captured", 1), (False, True, "authorized", 0), (True, False, "authorized", 0)],
)
def test_an_authorization_is_a_capture_only_if_we_asked_and_none_is_announced(
    automatic, unannounced, status, journals
):
    dossier = sent(automatic=automatic, capabilities=replace(CAPABILITIES, captures_unannounced=unannounced))
    hear(dossier, AUTHORIZED, AUTHORIZED)
    assert (dossier.payment.status, len(dossier.journals)) == (status, journals)
    assert told(dossier) == [f"payment.{status}"]


ACCEPTED = Fact(About.CANCEL, Outcome.PENDING, reference="C1")
NOT_FOUND = Fact(About.CANCEL, Outcome.FAILED, reference="C1")


def cancel_by_tag(dossier):
    with settling(dossier):
        cancel = requests.cancel(dossier, Origin.API)
    schedule.begin(dossier, cancel, DAY, DAY)
    return cancel


@pytest.mark.parametrize("order", list(permutations([ACCEPTED, NOT_FOUND, AUTHORIZED])))
def test_a_cancel_by_tag_that_overtook_the_authorization_is_followed_by_one_by_reference(order):
    dossier = sent()
    first = cancel_by_tag(dossier)
    for fact in order:
        hear(dossier, fact, of=first if fact is ACCEPTED else None)
    second = dossier.open_on(dossier.attempt, Kind.CANCEL)
    assert first.failed and second.origin == Origin.SYSTEM
    schedule.begin(dossier, second, DAY, DAY)
    assert not second.notes["by_tag"]

    hear(dossier, Fact(About.CANCEL, Outcome.SUCCEEDED, reference="C2", attempt_reference="P1"))
    assert (dossier.payment.status, dossier.cases) == ("canceled", {})
    assert "payment.authorized" not in told(dossier)


def test_a_refused_cancel_does_not_offer_the_challenge_again():
    dossier = sent()
    hear(dossier, Fact(About.AUTHORIZE, Outcome.ACTION_REQUIRED, next_action={"type": "redirect"}))
    hear(dossier, ACCEPTED, NOT_FOUND, of=cancel_by_tag(dossier))
    assert (dossier.payment.next_action, dossier.payment.processing) == (None, True)
    assert told(dossier) == ["payment.requires_action", "payment.cancel_failed"]


CAPTURED = replace(AUTHORIZED, about=About.CAPTURE, reference="M1")
REVERSED = replace(CAPTURED, outcome=Outcome.REVERSED)
RESTORED = replace(CAPTURED, outcome=Outcome.RESTORED)


def kinds_booked(dossier):
    return [journal.kind for journal in dossier.journals]


@pytest.mark.parametrize(
    "order", list(permutations([AUTHORIZED, REVERSED, replace(RESTORED, reference="M2")]))
)
def test_a_restoration_under_a_new_reference_is_no_second_capture(order):
    dossier = sent(automatic=True)
    hear(dossier, *order, *order)
    hear(dossier, replace(CAPTURED, reference="M2"), source=Source.REPORT)
    assert kinds_booked(dossier) == ["capture", "capture_reversal", "capture_recovery"]
    assert (dossier.payment.status, dossier.payment.waiting, dossier.cases) == ("captured", [], {})


def test_a_restoration_that_fits_two_refunds_waits():
    dossier = sent(automatic=True)
    failed = replace(REVERSED, about=About.REFUND, amount=300)
    hear(dossier, AUTHORIZED, replace(failed, reference="R1"), replace(failed, reference="R2"))
    hear(dossier, replace(failed, outcome=Outcome.RESTORED, reference="R3"))
    assert "refund_recovery" not in kinds_booked(dossier)
    assert len(dossier.payment.waiting) == 1


def dated(*facts):
    return [replace(fact, claimed_at=NOW + day * DAY) for day, fact in enumerate(facts)]


def doubts(dossier):
    return [case.theirs for case in dossier.cases.values() if case.reason == Reason.CONTRADICTION]


@pytest.mark.parametrize("order", list(permutations(dated(CAPTURED, REVERSED, RESTORED))))
def test_late_copies_of_earlier_rounds_raise_no_doubt(order):
    dossier = sent()
    hear(dossier, *order, *order)
    assert (dossier.payment.status, dossier.cases) == ("captured", {})


@pytest.mark.parametrize(
    ("news", "status", "once_confirmed"),
    [
        (dated(CAPTURED, REVERSED, CAPTURED), "reversed", "captured"),
        (dated(CAPTURED, REVERSED, RESTORED, REVERSED), "captured", "reversed"),
        (dated(CAPTURED, REVERSED, RESTORED, REVERSED)[::-1], "captured", "reversed"),
    ],
)
def test_a_further_round_that_only_its_date_shows_goes_to_a_person(news, status, once_confirmed):
    dossier = sent()
    hear(dossier, *news)
    [doubt] = doubts(dossier)
    assert dossier.payment.status == status

    hear(dossier, Fact.from_json(doubt), source=Source.OPERATOR)
    assert dossier.payment.status == once_confirmed


def test_a_doubt_ends_when_a_later_notice_agrees_with_the_books_and_can_return():
    dossier = sent()
    captured, failed, captured_again = dated(CAPTURED, REVERSED, CAPTURED)
    hear(dossier, CAPTURED, REVERSED, source=Source.OPERATOR)

    for notice, expected in ((captured, 1), (failed, 0), (captured, 0), (captured_again, 1)):
        hear(dossier, notice)
        assert (dossier.payment.status, len(doubts(dossier))) == ("reversed", expected)


def test_each_further_round_gets_a_case_of_its_own():
    dossier = sent()
    news = dated(CAPTURED, *[REVERSED, RESTORED] * 3)
    hear(dossier, *news[:3])
    for notice, status in zip(news[3:], ["reversed", "captured"] * 2, strict=True):
        dossier.cases.clear()
        hear(dossier, notice)
        [doubt] = doubts(dossier)
        hear(dossier, Fact.from_json(doubt), source=Source.OPERATOR)
        assert dossier.payment.status == status


def test_equal_parts_that_exceed_their_capture_each_get_one_case():
    dossier = sent()
    parts = [replace(REVERSED, amount=600, part=name) for name in "ABCC"]
    hear(dossier, CAPTURED, *parts)
    conflicts = [case for case in dossier.cases.values() if case.reason == Reason.AMOUNT_CONFLICT]
    assert [case.theirs["part"] for case in conflicts] == ["B", "C"]


def test_a_reversal_under_an_unknown_reference_does_not_invent_a_second_refund():
    dossier = sent(automatic=True)
    refunded = replace(CAPTURED, about=About.REFUND, amount=300, reference="R1")
    hear(
        dossier,
        AUTHORIZED,
        refunded,
        replace(refunded, outcome=Outcome.REVERSED, reference="R2", anonymous=True),
    )
    assert (kinds_booked(dossier), len(dossier.payment.waiting)) == (["capture", "refund"], 1)

    hear(dossier, replace(refunded, reference="R2"))
    assert kinds_booked(dossier) == ["capture", "refund", "refund", "refund_reversal"]
