"""A review goes over all that is unexplained in one account, after each import and again as time passes."""

from django.utils import timezone

from core.models import Lane, ProviderAccount
from core.outbox import queue
from core.outbox.queue import NewJob
from reconciliation import posting
from reconciliation.locks import merchant_lock
from reconciliation.matching import bulk, mismatches, overtaken, per_payment, reversals, unreported
from reconciliation.models import AccountState, Import, Match, MatchState
from reconciliation.payouts import booking, deposits

JOB = "review"
ROWS, PAYOUTS, OPERATIONS, CASES = "rows", "payouts", "operations", "cases"

ROWS_PER_STEP = 10_000
# These are judged in Python, and may be locked until the step commits.
PAYMENTS_PER_STEP = 300


def restart(account: ProviderAccount) -> None:
    """Within the caller's turn."""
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


def load_account(account_id: str) -> ProviderAccount:
    return ProviderAccount.objects.select_related("merchant").get(id=account_id)


def half_stored(merchant_id: str) -> Import | None:
    """A file with only some of its rows in. Until it has them all, the rest would look missing."""
    return Import.objects.filter(merchant=merchant_id, status=Import.Status.MATCHING).order_by("id").first()


def advance(account_id: str) -> bool:
    """Take one step, and say whether another can follow now."""
    account = load_account(account_id)
    with merchant_lock(account.merchant_id):
        state = AccountState.objects.get(account=account)
        if not state.review_stage or half_stored(account.merchant_id):
            return False
        step(account, state, "system")
        return bool(state.review_stage)


def step(account: ProviderAccount, state: AccountState, actor: str) -> int:
    """Within the caller's turn. Returns the number of journals that it posted."""
    posted = 0
    if state.review_stage == ROWS:
        posted = _rows(account, state, actor)
    elif state.review_stage == PAYOUTS:
        posted = booking.book(account, actor)
        if posted < booking.PER_STEP:
            overtaken.reopen_arrived(account.merchant_id)
            posted += deposits.match(account.merchant_id, actor)
            posted += overtaken.take_back_returned(account, actor)
            state.review_stage = OPERATIONS
    elif state.review_stage == OPERATIONS:
        if not unreported.walk(account, state):
            posted = reversals.replace_chargebacks(account, actor)
            state.review_stage = CASES
    else:
        mismatches.update(account)
        state.review_stage, state.reviewed_at = "", timezone.now()
    state.save()
    return posted


def _rows(account: ProviderAccount, state: AccountState, actor: str) -> int:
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
        return overtaken.take_back_repairs(account, actor)
    state.reviewed_row = row_ids[-1]
    return explain(account, row_ids, actor)


def explain(account: ProviderAccount, row_ids: list[int], actor: str) -> int:
    """Match a run of open rows again, and post for those now explained. Returns the number of journals."""
    explained = bulk.match_again(account, row_ids)
    still = Match.objects.filter(
        account=account, state=MatchState.OPEN, row__gte=row_ids[0], row__lte=row_ids[-1]
    )
    payments = set(still.exclude(payment_id="").values_list("payment_id", flat=True))
    explained += per_payment.examine(account, payments)
    return posting.post_rows(account, explained, first=False, actor=actor)
