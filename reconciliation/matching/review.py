"""A review goes over all that is unexplained in one account, after each import and again as time passes."""

from django.utils import timezone

from core import db
from core.locks import merchant_lock
from core.models import Lane, ProviderAccount
from core.outbox import queue
from core.outbox.queue import NewJob
from payments.accounts import load_account
from reconciliation import posting
from reconciliation.formats.providers.traits import TRAITS
from reconciliation.matching import bulk, mismatches, per_payment, provisional, unreported
from reconciliation.models import AccountState, Import, Match, MatchState
from reconciliation.payouts import booking, deposits

JOB = "review"
ROWS, PAYOUTS, OPERATIONS, CASES = "rows", "payouts", "operations", "cases"

ROWS_PER_STEP = 10_000
# These are matched in Python, and may be locked until the step commits.
PAYMENTS_PER_STEP = 300

# Every step reads its import again, which through the ORM was a fifth of a small file's time.
IMPORTS = db.Table(Import)


def restart(account: ProviderAccount) -> None:
    """Call it under the merchant's lock."""
    AccountState.objects.update_or_create(account=account, defaults={"review_stage": ROWS, "reviewed_row": 0})


def job_for(account_id: str) -> NewJob:
    return NewJob(Lane.IMPORTS, JOB, account_id)


def request(account: ProviderAccount) -> None:
    """Have a worker review the account from the start."""
    with merchant_lock(account.merchant_id):
        restart(account)
        queue.enqueue([job_for(account.id)])


def request_all() -> None:
    """Webhooks and look-ups explain rows without telling reconciliation, so it looks again now and then."""
    for state in AccountState.objects.select_related("account"):
        if state.review_stage:
            # It goes on from where it is, in case its process has died.
            queue.enqueue([job_for(state.account_id)])
        else:
            request(state.account)


def run(account_id: str) -> None:
    """Review the account from start to end, in this process."""
    account = load_account(account_id)
    with merchant_lock(account.merchant_id):
        restart(account)
    while advance(account_id):
        pass


def half_stored(merchant_id: str) -> Import | None:
    """A file with only some of its rows in. Until it has all of them or none, the rest would look missing."""
    halfway = f"status IN ('{Import.Status.MATCHING}', '{Import.Status.UNDOING}')"
    found = IMPORTS.select(f"WHERE merchant_id = $1 AND {halfway} ORDER BY id LIMIT 1", merchant_id)
    return found[0] if found else None


def advance(account_id: str) -> bool:
    """Take one step, and say whether another can follow now."""
    account = load_account(account_id)
    with merchant_lock(account.merchant_id):
        state = AccountState.objects.get(account=account)
        if not state.review_stage or half_stored(account.merchant_id):
            return False
        step(account, state, "system")
        return bool(state.review_stage)


def step(account: ProviderAccount, state: AccountState, actor: str) -> None:
    """Call it under the merchant's lock."""
    if state.review_stage == ROWS:
        _rows(account, state, actor)
    elif state.review_stage == PAYOUTS:
        if booking.book(account, actor) < booking.PER_STEP:
            deposits.match(account.merchant_id, actor)
            deposits.reverse_write_offs_of_returned(account, actor)
            state.review_stage = OPERATIONS
    elif state.review_stage == OPERATIONS:
        if not unreported.walk(account, state):
            state.review_stage = CASES
    else:
        posting.tie_recent_chargebacks(account, actor)
        mismatches.update(account)
        state.review_stage, state.reviewed_at = "", timezone.now()
    state.save()


def _rows(account: ProviderAccount, state: AccountState, actor: str) -> None:
    waiting = Match.objects.filter(
        account=account, state=MatchState.OPEN, row__gt=state.reviewed_row
    ).order_by("row_id")
    row_ids, payments = [], set()
    for row_id, payment_id in waiting.values_list("row_id", "payment_id")[:ROWS_PER_STEP]:
        row_ids.append(row_id)
        payments.add(payment_id)
        if len(payments) >= PAYMENTS_PER_STEP:
            break
    if not row_ids:
        state.review_stage = PAYOUTS
        # Only now, so that an open row has had the first claim on each operation.
        provisional.review(account, actor)
    else:
        state.reviewed_row = row_ids[-1]
        explain(account, row_ids, actor)


def explain(account: ProviderAccount, row_ids: list[int], actor: str) -> None:
    """Match a run of open rows again, and post for those now explained."""
    explained = bulk.match_again(account, row_ids)
    still = Match.objects.filter(
        account=account, state=MatchState.OPEN, row__gte=row_ids[0], row__lte=row_ids[-1]
    )
    payments = set(still.exclude(payment_id="").values_list("payment_id", flat=True))
    explained += per_payment.match_open_rows(account, payments)
    posting.post_rows(account, explained, first=False, actor=actor)
    if TRAITS[account.provider].mixes_reversals:
        booked = Match.objects.filter(row__in=explained, state=MatchState.BOOKED).exclude(payment_id="")
        provisional.record_rows(booked.filter(row__kind__in=provisional.CHARGEBACKS))
