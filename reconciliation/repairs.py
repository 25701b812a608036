"""What a person can do about a mismatch. Each repair is planned without changing anything, then carried out."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property

from django.db.models import F
from django.utils import timezone

from core import cases, db
from core.ids import new_id
from core.models import Case, ProviderAccount
from core.operators import Refused
from ledger.drafts import Account, Line
from ledger.models import Entry
from ledger.posting import post
from payments import store, tags
from payments.apply import Evidence, apply
from payments.models import Kind as Did
from payments.models import Operation, Origin, Payment
from payments.models.operation import OPEN
from payments.providers.facts import Fact, Outcome
from payments.rules.dossier import Dossier, Source
from payments.rules.money import DIRECTION
from reconciliation import deposits, examination, findings, mismatches, posting, review
from reconciliation.formats import Kind
from reconciliation.formats.traits import TRAITS
from reconciliation.models import Batch, Match, Mismatch, Payout, Repair, ReportRow, State, Unreported
from reconciliation.posting import move
from reconciliation.turns import turn
from reconciliation.verdicts import NEWS, fact_of, figure_of, is_nameless_refund

RECEIVABLE, ADJUSTMENTS = Account.PROCESSOR_RECEIVABLE, Account.PROVIDER_ADJUSTMENTS


@dataclass
class Subject:
    """What a mismatch is about. At most one of `match`, `operation`, `payout` and `batch` is set."""

    case: Case

    @cached_property
    def account(self) -> ProviderAccount:
        return review.load_account(str(self.case.account_id))

    def _id(self, word: str) -> str | None:
        kind, name, *_ = self.case.subject.split(":")
        return name if kind == word else None

    @cached_property
    def match(self) -> Match | None:
        row_id = self._id("row")
        return Match.objects.select_related("row__file").get(row=int(row_id)) if row_id else None

    @property
    def row(self) -> ReportRow:
        assert self.match
        return examination.as_known(self.match)

    @cached_property
    def operation(self) -> Operation | None:
        return Operation.objects.filter(id=self._id("operation") or "").first()

    @cached_property
    def payout(self) -> Payout | None:
        return Payout.objects.filter(id=self._id("payout") or "").first()

    @cached_property
    def batch(self) -> Batch | None:
        return Batch.objects.filter(id=int(self._id("batch") or 0)).first()

    @property
    def is_open(self) -> bool:
        """The case may lag behind a review that is under way."""
        if self.match:
            return self.match.state == State.OPEN and self.match.mismatch == self.case.reason
        if self.operation:
            return not Match.objects.filter(operation_id=self.operation.id).exists()
        if self.batch:
            return self.case.subject.endswith(f":{self.batch.corrected}:{findings.shortfall(self.batch)}")
        return not self.payout.matched_by if self.payout else not self._id("rest")


def carry_out(
    subject: Subject,
    type: Repair.Type,
    effect: Callable[[], None],
    *,
    actor: str,
    reason: str,
    target: str = "",
) -> bool:
    """Do a repair unless it was done before, and say whether it was done now.

    Its record, its effects and the end of its case and hold commit together.
    """
    case, account = subject.case, subject.account
    with turn(account.merchant_id):
        details = {"account": account, "case": case, "actor": actor, "reason": reason, "target": target}
        _, new = Repair.objects.get_or_create(source_key=case.subject, type=type, defaults=details)
        if new:
            effect()
            if subject.operation:
                Unreported.objects.filter(operation_id=subject.operation.id).delete()
            cases.close_cases([case.key], f"{type.label}: {reason}", actor=actor)
            mismatches.release(account, [case.key])
            review.request(account)
    return new


def close_row(subject: Subject, state: State, actor: str, **known: str) -> None:
    """The row keeps only an operation that it accounts for. Any other still needs a row of its own."""
    assert subject.match
    operation = booked_operation(subject.match)
    changes = {"state": state, "operation_id": operation.id if operation else ""} | known
    Match.objects.filter(row=subject.row.id).update(**changes)
    posting.post_rows(subject.account, [subject.row.id], first=False, actor=actor)


# Importing the provider's operation


def fact_to_import(subject: Subject) -> Fact | None:
    """What the row proves, if the payment rules can book it."""
    match = subject.match
    if match is None or subject.row.kind not in NEWS or match.mismatch == Mismatch.UNBALANCED_LEDGER:
        return None
    row, account = subject.row, subject.account
    if row.kind == Kind.UNCAPTURED:
        return None
    if not match.payment_id:
        if (
            row.kind != Kind.CAPTURE
            or row.payment_amount <= 0
            or not (row.payment_reference or row.reference)
        ):
            return None
        at = row.time or posting.noon(account, row.day)
        return fact_of(row, TRAITS[account.provider], NEWS[row.kind], row.payment_amount, at)
    judge = examination.judges(account, [match.payment_id])[match.payment_id]
    # A person has confirmed that it is a movement of its own, whatever we have under way.
    fact = replace(judge.fact(row), anonymous=False)
    meant = judge.meant(row)
    if is_nameless_refund(row) and not meant:
        # Without its id, the provider's later notice of it would pass for a second refund.
        return None
    done = next((each for each in meant if each.succeeded), None)
    if done is None:
        return fact if fact.outcome is Outcome.SUCCEEDED and fact.amount else None
    rounds = judge.dossier.rounds(done)
    fact = replace(fact, reference=done.provider_reference, alias=done.alias, tag=tags.tag_of(done.id))
    if fact.outcome is Outcome.REVERSED:
        return None if rounds.standing and not fact.part else replace(fact, rank=len(rounds.reversals) + 1)
    if match.mismatch == Mismatch.STALE_STATE:
        return replace(fact, outcome=Outcome.RESTORED, rank=len(rounds.recoveries) + 1)
    return fact if match.mismatch == Mismatch.WRONG_AMOUNT else None


def imported_order(row: ReportRow) -> str:
    """A name that no real order has, so that a shop ships nothing for it."""
    return f"imported-{row.payment_reference or row.reference}"


def require_not_ours(subject: Subject) -> None:
    """An unanswered attempt's notice bears its tag, so it would be booked beside a payment made for its row."""
    row = subject.row
    if row.tag or row.payment_tag:
        return
    unanswered = Operation.objects.filter(
        OPEN,
        kind=Did.AUTHORIZE,
        account=subject.account,
        provider_reference="",
        currency=row.payment_currency,
        amount=row.payment_amount,
        # A day's margin covers the report's time zone.
        first_sent_at__date__lte=row.day + timedelta(days=1),
    )
    if attempt := unanswered.first():
        raise Refused(
            f"This may be the charge of {attempt.payment_id}, which has no result yet. Settle that first."
        )


def import_operation(subject: Subject, fact: Fact, actor: str) -> None:
    account, match = subject.account, subject.match
    assert match
    if not match.payment_id:
        fact = replace(fact, tag=tags.tag_of(_new_payment(account, subject.row, fact, actor)))
    red = Case.objects.filter(resolved_at=None, reason__in=("amount_conflict", "contradiction"))
    [result] = apply([Evidence(account.id, Source.OPERATOR, fact)], actor=actor)
    # The rules show any figure that contradicts ours to a person, and a person has just confirmed this one.
    settled = red.filter(payment_id=result.payment_id, theirs=fact.to_json())
    cases.close_cases(
        settled.values_list("key", flat=True), "The report's version was imported.", actor=actor
    )
    review.explain(account, [match.row_id], actor)
    if Match.objects.get(row=match.row_id).state == State.OPEN:
        raise Refused("The payment's rules would not book this row as it stands. Choose another repair.")


def _new_payment(account: ProviderAccount, row: ReportRow, fact: Fact, actor: str) -> str:
    """A payment for money that was taken without us. Returns the id of its attempt."""
    attempt_id, now = new_id("op"), timezone.now()
    payment = Payment(
        id=new_id("pay"),
        merchant_id=account.merchant_id,
        account_id=account.id,
        attempt_id=attempt_id,
        order=imported_order(row),
        amount=row.payment_amount,
        currency=row.payment_currency,
        automatic_capture=True,
        created_at=now,
    )
    dossier = Dossier(payment, [], now, store.provider_of, actor=actor)
    known = {"id": attempt_id, "account_id": account.id, "provider_reference": fact.attempt_reference}
    attempt = dossier.add(Did.AUTHORIZE, Origin.PROVIDER, None, **known)
    attempt.succeed(now)
    db.write(store.PAYMENTS.inserting([payment]), store.OPERATIONS.inserting([attempt]))
    return attempt_id


# Posting a compensating journal


def correction(subject: Subject) -> list[Line]:
    """The entries that make the books agree with the provider or the bank. Empty if none would."""
    if subject.match:
        return _row_correction(subject.match, subject.row)
    if subject.operation:
        amount, currency = figure_of(subject.operation)
        return move(amount, currency, ADJUSTMENTS, RECEIVABLE)
    if payout := subject.payout:
        return move(payout.amount, payout.currency, ADJUSTMENTS, Account.PAYOUTS_IN_TRANSIT)
    if batch := subject.batch:
        return move(findings.shortfall(batch), batch.currency, RECEIVABLE, ADJUSTMENTS)
    return []


def booked_operation(match: Match) -> Operation | None:
    """The succeeded operation that an open row is known to report, though they disagree."""
    if match.mismatch not in (Mismatch.UNBALANCED_LEDGER, Mismatch.WRONG_AMOUNT):
        return None
    return Operation.objects.filter(id=match.operation_id, status=Operation.Status.SUCCEEDED).first()


def _row_correction(match: Match, row: ReportRow) -> list[Line]:
    operation = booked_operation(match)
    if operation is None:
        return move(row.payment_amount, row.payment_currency, RECEIVABLE, ADJUSTMENTS)
    unbalanced = match.mismatch == Mismatch.UNBALANCED_LEDGER
    return _missing_entries(operation) if unbalanced else difference(row, operation)


def difference(row: ReportRow, operation: Operation) -> list[Line]:
    amount, currency = figure_of(operation)
    if currency == row.payment_currency:
        return move(row.payment_amount - amount, currency, RECEIVABLE, ADJUSTMENTS)
    exchange = Account.CURRENCY_CONVERSION
    return move(row.payment_amount, row.payment_currency, RECEIVABLE, exchange) + move(
        amount, currency, exchange, RECEIVABLE
    )


def _missing_entries(operation: Operation) -> list[Line]:
    sign, currency = DIRECTION[operation.kind], operation.currency
    due = Counter[tuple[Account, str]]()
    due[RECEIVABLE, currency] = sign * operation.amount
    due[Account.MERCHANT_PAYABLE, currency] = -sign * operation.booked_amount
    due[Account.SUSPENSE, currency] = -sign * operation.stray_amount
    for entry in Entry.objects.filter(journal__operation_id=operation.id):
        due[Account(entry.account), entry.currency] -= entry.amount * (
            1 if entry.direction == "debit" else -1
        )
    return [Line(account, amount, currency) for (account, currency), amount in due.items() if amount]


def correct(subject: Subject, actor: str, reason: str) -> None:
    match, lines = subject.match, correction(subject)
    operation = booked_operation(match) if match else subject.operation
    _post_correction(subject, lines, operation.id if operation else "", actor, reason)
    if match:
        close_row(subject, State.CORRECTED, actor)
    elif subject.payout:
        Payout.objects.filter(id=subject.payout.id).update(matched_by=deposits.WRITTEN_OFF)
    elif subject.batch:
        Batch.objects.filter(id=subject.batch.id).update(
            corrected=F("corrected") + findings.shortfall(subject.batch)
        )


def _post_correction(
    subject: Subject, lines: Iterable[Line], operation_id: str, actor: str, reason: str
) -> None:
    day: date = subject.row.effective_date if subject.match else posting.today(subject.account)
    [(booked,)] = db.run("SELECT ledger_is_posted($1)", operation_id)
    names = {"operation_id": operation_id, "compensates": operation_id if booked else "", "memo": reason}
    post(
        [
            posting.draft(
                subject.account, f"repair:{subject.case.subject}", "correction", lines, day, actor, **names
            )
        ]
    )


# Matching by hand


def operation_for(subject: Subject, operation_id: str) -> Operation:
    """The operation that a person says the row reports. Raises Refused if it cannot be."""
    row = subject.row
    operation = Operation.objects.filter(id=operation_id, account=subject.account, kind__in=DIRECTION).first()
    if operation is None:
        raise Refused("This provider account has no capture, refund or reversal with that id.")
    if operation.failed:
        raise Refused("That operation failed. Import the provider's instead.")
    if (figure_of(operation)[0] > 0) != (row.payment_amount > 0):
        raise Refused("That operation moves money the other way.")
    if Match.objects.filter(operation_id=operation.id).exclude(state=State.OPEN).exists():
        raise Refused("Another row is already matched to that operation.")
    if Repair.objects.filter(source_key=f"operation:{operation.id}", type=Repair.Type.CORRECT).exists():
        raise Refused("That operation was written off by a compensating journal. Post one for this row too.")
    if operation.is_open and (row.kind != operation.kind or difference(row, operation)):
        raise Refused(
            "That operation has no result yet, and only a row of its kind and amount can give it one."
        )
    return operation


def match_row(subject: Subject, operation: Operation, actor: str, reason: str) -> None:
    row, account = subject.row, subject.account
    if operation.is_open:
        at = row.time or posting.noon(account, row.day)
        fact = fact_of(row, TRAITS[account.provider], NEWS[row.kind], row.payment_amount, at)
        named = replace(fact, tag=tags.tag_of(operation.id), anonymous=False)
        apply([Evidence(account.id, Source.OPERATOR, named)], actor=actor)
        if not Operation.objects.get(id=operation.id).succeeded:
            raise Refused("The row names another payment or movement than that operation.")
    elif lines := difference(row, operation):
        _post_correction(subject, lines, operation.id, actor, reason)
    close_row(subject, State.MATCHED, actor, operation_id=operation.id, payment_id=operation.payment_id)


def bank_line(line_id: int) -> deposits.Candidate:
    """One of `deposits.nearest_lines`."""
    line = ReportRow.objects.get(id=line_id)
    return deposits.Candidate(line.id, line.net, line.currency, line.day, line.text, named=False)


def match_payout(subject: Subject, payout: Payout, line: deposits.Candidate, actor: str) -> None:
    Payout.objects.filter(id=payout.id).update(deposit=line.line_id, matched_by="hand")
    post([deposits.journal_for(subject.account, payout, line, actor)])
