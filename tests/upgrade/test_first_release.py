"""Today's code takes over a database of the first release, and finishes its open work."""

from collections import defaultdict
from io import StringIO

import jsonschema
import psycopg
import pytest
from django.core.management import call_command

from core import db
from core.cases import approvals
from core.models import Approval, Case
from core.money import format_money
from ledger.models import Journal
from payments.api.schema import COMPONENTS, ref
from payments.models import Dispute, Operation, Payment
from reconciliation.importing.undo_plans import UNDO_IMPORT
from reconciliation.models import Deposit, Import
from reconciliation.posting import rows_behind
from tests.deployment.conftest import scratch_database
from tests.fixtures.api import refusal
from tests.fixtures.console import log_in, make_user, submit, url
from tests.fixtures.disaster import connected_to
from tests.fixtures.world import captured, refunded
from tests.upgrade.conftest import PROVIDERS, cuadre

CASE_KINDS = {
    *(
        "amount_conflict",
        "contradiction",
        "credentials",
        "dispute",
        "effect",
        "expired",
        "mistyped",
        "receipt",
        "reversal",
        "mismatch",
    ),
    *("stray", "technical", "uncanceled", "unresolved", "waiting", "withheld"),
}

# What the first release remembered in `Operation.notes`.
NOTES = {
    *("action", "by_tag", "challenged_at", "charged_back", "conflicts", "contested", "dropped", "ended"),
    *("erased", "figure", "held", "hold_overdue", "last_look", "last_word", "lingers", "looked_for"),
    *("of_stray", "overdue", "rank", "released", "reserved", "stray_hold", "typed", "undone", "warned"),
    *("withheld", "written_off"),
}


def as_released(now, then):
    """Today's answer, without the fields that have been added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: as_released(now[name], then[name]) for name in now.keys() & then.keys()}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [as_released(*pair) for pair in zip(now, then, strict=True)]
    return now


def shipments(released, order):
    told = [event["type"] for event in released.received if event["payment"]["id"] == order.id]
    return told.count("payment.captured")


def test_the_first_release_left_cases_and_notes_of_many_kinds(released):
    mismatches = {case["key"].split(":")[1] for case in released.cases if case["key"].startswith("mismatch:")}
    assert mismatches >= {"operation", "payout", "row"}
    assert set(released.notes) >= NOTES
    assert {case["key"].partition(":")[0] for case in released.cases} >= CASE_KINDS


def test_migrate_refuses_while_another_process_is_connected(migrated):
    assert "Stop web, the workers and beat" in migrated.refusal
    assert migrated.after_refusal == migrated.before


def test_every_migration_can_be_interrupted_and_run_again(migrated):
    assert migrated.interrupted == migrated.after - migrated.before != set()


SCHEMA = """
SELECT concat_ws(' ', table_name, column_name, udt_name, character_maximum_length, is_nullable, column_default,
    collation_name) FROM information_schema.columns WHERE table_schema = current_schema()
UNION SELECT indexdef FROM pg_indexes WHERE schemaname = current_schema()
UNION SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint
    WHERE connamespace = current_schema()::regnamespace AND contype <> 'n'
UNION SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal
"""


def test_a_new_database_gets_the_same_schema_by_its_faster_way(released, migrated, postgres_url):
    upgraded = set(db.run(SCHEMA))
    with scratch_database(postgres_url) as new, connected_to(new):
        cuadre("migrate", "--skip-checks")
        assert set(db.run(SCHEMA)) == upgraded


def test_migrate_with_nothing_to_do_lets_others_stay_connected(released, migrated):
    with psycopg.connect(released.url):
        assert "No migrations to apply" in cuadre("migrate")


def test_migrate_names_the_event_types_that_the_releases_accounts_lack(migrated):
    errors = StringIO()
    call_command("migrate", stdout=StringIO(), stderr=errors)
    said = errors.getvalue()
    assert all(new in said for new in ("checkout.session.completed", "CANCEL_OR_REFUND"))
    assert not any(old in said for old in ("payment_intent.succeeded", "AUTHORISATION", "PAYMENT.CAPTURE."))


def net_of_chargebacks_and_fees(merchant, balances):
    """The first release counted both as releasable."""
    chargebacks = {"history": 2 * 7200, "chargebacks": 3000 + 500}.get(merchant.partition(" ")[2], 0)
    fees = {each["currency"]: each["balance"] for each in balances if each["account"] == "provider_fees"}
    for each in balances:
        deducted = chargebacks + fees.get(each["currency"], 0)
        yield each | {"releasable": each["releasable"] - deducted} if "releasable" in each else each


def test_the_api_gives_the_answers_that_it_gave(released, upgraded):
    for (name, path), now in upgraded.reads.items():
        then = released.merchants[name]["reads"][path]
        if then.get("id") == released.payments["beside stray money"][1]:
            # This change is meant: the first release would have charged this order again.
            then = then | {"allowed_actions": ["cancel"]}
        if name == "contradictions" and then.get("status") == "authorized":
            # So is this one: a guessed deadline no longer refuses a capture.
            then = then | {"allowed_actions": ["capture", "cancel"]}
        if then.get("status") == "failed" and "cancel" not in then["allowed_actions"]:
            # And any failed payment can be canceled, which ends its checkout link.
            then = then | {"allowed_actions": [*then["allowed_actions"], "cancel"]}
        if path == "/v1/balances":
            then = {"data": list(net_of_chargebacks_and_fees(name, then["data"]))}
        assert as_released(now, then) == then, (name, path)


def test_stored_events_fit_todays_description_of_the_api(released):
    """A client that is generated from it must be able to read the feed from its start."""
    validator = jsonschema.Draft202012Validator(ref("Event") | {"components": {"schemas": COMPONENTS}})
    events = released.merchants["stripe history"]["reads"]["/v1/events?limit=100"]["data"]
    assert any(event["payment"]["dispute"] for event in events)
    for event in events:
        validator.validate(event)


def test_the_call_logs_are_whole(migrated, upgraded):
    assert max(map(len, migrated.call_logs.values())) > 2
    assert migrated.call_logs == {
        key: [call._asdict() | {"at": call.at.isoformat()} for call in calls]
        for key, calls in upgraded.call_logs.items()
    }


def test_every_open_case_has_a_page_with_a_way_out(released, upgraded):
    for case in released.cases:
        page = upgraded.pages[case["id"]]
        assert page.status_code == 200, case["key"]
        assert case["id"] not in upgraded.closed, case["key"]
        assert "/remedies/" in page.text, case["key"]


def test_repeated_requests_are_replayed(released, finished, worlds):
    for name, path, body, key, status, answer_id in released.posts:
        again = worlds[name].api.post(path, body, key=key)
        assert (again.status_code, again.json["id"]) == (status, answer_id), (name, path)


def test_every_try_of_a_delivery_is_still_in_its_log(migrated, upgraded):
    assert upgraded.delivery_logs == migrated.delivery_logs
    assert {min(len(log), 2) for log in migrated.delivery_logs.values()} == {0, 1, 2}


def test_a_feed_cursor_goes_on_without_a_gap_or_a_repeat(released, finished, worlds):
    then = released.merchants["stripe unsent"]["reads"]["/v1/events?limit=100"]
    api = worlds["stripe unsent"].api
    since = api.read("/v1/events", cursor=then["next"], limit=100)["data"]
    assert since
    assert then["data"] + since == api.read("/v1/events", limit=100)["data"]


def test_a_closed_month_exports_the_same_bytes_and_its_bundle_verifies(released, finished, tmp_path):
    for old in released.exports:
        new = tmp_path / old.name
        cuadre("export", old.stem, f"--period={released.month}", "--merchant=finance", f"--output={new}")
        assert new.read_bytes() == old.read_bytes(), old.name
    [bundle] = [each for each in released.exports if each.suffix == ".zip"]
    assert released.month in cuadre("verify_bundle", str(bundle))


def test_a_matched_payout_keeps_its_bank_line_and_its_journal(finished):
    deposit = Deposit.objects.get(payout__merchant__name="finance")
    assert (deposit.amount, deposit.revisable) == (deposit.payout.amount, False)
    assert list(rows_behind(Journal.objects.get(source_key=deposit.source_key))) == [deposit.line]


def test_the_releases_imports_can_be_undone(finished):
    files = Import.objects.filter(merchant__name="finance", status="done")
    will = [each for file in files for each in approvals.plan(UNDO_IMPORT, {"file": file.id}).preview.will]
    deposit = Deposit.objects.get(payout__merchant__name="finance")
    # Once for the report, and once for the statement.
    assert will.count(f"Credit bank with {format_money(deposit.amount, 'EUR')}.") == 2


def test_a_pending_approval_can_still_be_approved(released, finished, orders):
    approval = Approval.objects.get(id=released.approval)
    assert (approval.status, approval.note) == ("approved", "Agreed.")
    assert shipments(released, orders["awaits approval"]) == 1


def test_every_waiting_request_runs_unless_it_would_now_do_something_else(released, upgraded):
    stale = [each for each, status in upgraded.requests.items() if status != "approved"]
    accept, book_outside = sorted(stale, key=lambda each: each.arguments["remedy"])
    # The first release took a provider's figure of 0 for the full amount.
    assert accept.case.payment_id == released.payments["zero figure"][1]
    # It also left a charge's earlier refund as it was.
    assert "(ch_latecomer) as outside activity" in book_outside.preview["will"][0]
    assert {each.arguments.get("remedy", each.action) for each in upgraded.requests} >= {
        *("accept_theirs", "keep_ours", "link", "release_reserve", "import_operation", "book_outside"),
        *("match_by_hand", "post_correction", "settle_unknown", "record_dispute", "write_off"),
        *("payment.refund", "account.state_opening_balance"),
    }


@pytest.mark.parametrize("state", ["unsent", "accepted", "unknown"])
@pytest.mark.parametrize("provider", PROVIDERS)
def test_open_work_finishes_once(released, finished, orders, provider, state):
    expected = {
        "sale": ("captured", [captured(7200)], 1),
        "authorization": ("authorized", [], 0),
        "capture": ("captured", [captured(7200)], 1),
        "cancel": ("canceled", [], 0),
        "refund": ("partially_refunded", [captured(7200), refunded(1000)], 1),
    }
    for kind, outcome in expected.items():
        order = orders[f"{provider} {state} {kind}"]
        assert (order.status, order.journals(), shipments(released, order)) == outcome, kind
    assert order.world.at_provider() == (5, 3 * 7200, 1000)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_challenge_in_progress_can_be_answered(released, finished, orders, provider):
    order = orders[f"{provider} challenge"]
    assert (order.status, order.journals(), shipments(released, order)) == ("captured", [captured(7200)], 1)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_unknown_operation_is_resent_with_its_key_and_body_and_no_new_step(
    released, finished, worlds, provider
):
    calls = worlds[f"{provider} unknown"].sandbox.requests()
    count = released.merchants[f"{provider} unknown"]["calls"]
    before, after = defaultdict(set), defaultdict(set)
    for position, call in enumerate(calls):
        if call["call"] in ("authorize", "capture", "cancel", "refund"):
            sent = before if position < count else after
            sent[call["idempotency_key"]].add((call["call"], call["path"], call["body"]))
    lost = {call["idempotency_key"] for call in calls if call["fault"] == "response_lost"}
    assert len(lost) == 5
    assert after == {key: before[key] for key in lost}


@pytest.mark.parametrize("story", ["settled by hand", "unresolved"])
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_webhook_from_before_the_upgrade_books_its_money_once(released, finished, orders, provider, story):
    order = orders[f"{provider} {story}"]
    assert (order.journals(), shipments(released, order)) == ([captured(order["amount"])], 1)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_open_dispute_can_be_won_and_the_payment_refunded(finished, orders, provider):
    order = orders[f"{provider} open dispute"]
    assert refusal(order.ask("refunds"))[0] == 409
    order.world.sandbox.close_dispute(order.reference, won=True)
    order.world.catch_up()
    assert order.refund()["amount"] == 7200


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_chargebacks_sealed_journals_are_tied_to_its_payment_and_dispute(finished, orders, provider):
    order = orders[f"{provider} charged back"]
    dispute = Dispute.objects.get(payment=order.id)
    assert (dispute.status, dispute.amount, dispute.fee) == ("lost", 3000, 1500)
    assert sorted(dispute.journals.values_list("kind", "amount")) == [("chargeback", 3000), ("fee", 1500)]
    # The journal also holds another payment's chargeback, as it always did.
    assert {"chargebacks": 3500, "processor_receivable": -3500} in order.journals()
    assert order.ask("refunds", amount=4201).json["available"] == 4200


def test_an_order_with_stray_money_is_not_charged_again(finished, orders):
    assert refusal(orders["beside stray money"].ask("capture")) == (409, "invalid_state")


def test_accepting_a_figure_of_zero_leaves_nothing_booked(finished, orders):
    order = orders["zero figure"]
    case = Case.objects.get(payment_id=order.id, resolved_at=None)
    operator = make_user("operator")
    submit(log_in(operator), url("remedy", case.id, "accept_theirs"), reason="Checked.")
    log_in(make_user("finance")).post(url("approve_request", case.approvals.get(requested_by=operator).id))
    assert (order.operations("capture")[0]["status"], order.journals()) == ("failed", [])


def test_the_audit_is_clean_before_and_after_the_open_work(upgraded, finished):
    assert cuadre("audit", "--connections=1") == upgraded.audit == "Every rule of money holds.\n"


def test_stored_payments_and_disputes_are_found_by_the_new_filters(released, upgraded, worlds):
    for world in worlds.values():
        own = Payment.objects.filter(account_id=world.account.id)
        listed = world.api.read("/v1/payments", provider_account=world.account.id, limit=500)["data"]
        assert len(listed) == own.count()
        disputes = world.api.read("/v1/disputes", limit=500)["data"]
        assert len(disputes) == Dispute.objects.filter(payment__in=own).count()
    methods = dict(Operation.objects.values_list("id", "method"))
    for attempt_id, method in Payment.objects.values_list("attempt_id", "method"):
        assert method == (methods[attempt_id] or "unknown")
