"""Imports the payments that were made before Cuadre, and fits them into what reconciliation has booked.

Each batch commits under the merchant's lock, together with the report rows that it takes back and with the
position in the provider's list. So a run that is killed leaves whole batches, and no money booked twice.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta
from functools import partial
from itertools import count, islice

from django.db import IntegrityError, transaction

from core import db
from core.audit import audit_log
from core.http import outbound
from core.locks import merchant_lock
from core.models import ProviderAccount
from core.outbox.handlers import back_off
from payments import accounts, tags
from payments.models import Operation
from payments.providers.earlier import EarlierPayment
from payments.providers.facts import About, Fact
from payments.providers.transport import ProviderError, ProviderHttp
from payments.services.apply import payments_of
from payments.services.earlier import ImportTotals, Likeness, known_by_one_id, take_over, unanswered_charges
from reconciliation import posting
from reconciliation.formats.providers.traits import TRAITS
from reconciliation.importing import followers, removal
from reconciliation.matching import review
from reconciliation.models import AccountState, Import, Match, MatchState
from webhooks import unmatched

# A batch takes about half a second, and report imports wait for it.
BATCH = 500
# With `back_off`, these tries span about two minutes.
TRIES = 8
# The time limit for reading one page of payments, with any further pages of their refunds.
PAGE_SECONDS = 120

# The rows in the books that were booked with no payment. provisional.py takes back those that a person repaired.
_BOOKED_AS_NOBODYS = """
SELECT line.id, coalesce(learned ->> 'payment_reference', payment_reference),
    coalesce(learned ->> 'charge_id', charge_id)
FROM reconciliation_reportrow line,
    LATERAL (SELECT * FROM reconciliation_match WHERE row_id = line.id LIMIT 1) match
WHERE line.account_id = $1 AND line.effective_date >= $2 AND match.payment_id = ''
    AND match.state IN ('outside', 'booked') AND line.kind NOT IN ('payout', 'payout_reversal')
    AND NOT EXISTS (SELECT FROM reconciliation_provisionalbooking WHERE match_id = line.id OFFSET 0)
"""


class PaymentImport:
    """One run for one account. A dry run rolls each batch back."""

    def __init__(self, account: ProviderAccount, *, actor: str, dry_run: bool = False) -> None:
        self.account, self.actor, self.dry_run = account, actor, dry_run
        self.totals = ImportTotals()
        self._rows: dict[str, list[int]] = {}
        self._rows_as_of: object = None
        # Of a dry run on the provider's list: the references that its later pages of disputes would have found.
        self._rolled_back: set[str] = set()
        self._look_alikes: dict[Likeness, str] = {}
        self._unanswered: dict[tuple[int, str], list[Operation]] = {}
        self._webhooks: defaultdict[str, list[Fact]] = defaultdict(list)
        for facts in unmatched.facts_at(account.id).values():
            for fact in facts:
                if fact.about in (About.REFUND, About.DISPUTE) and not tags.parse(fact.tag):
                    for name in {fact.attempt_reference, fact.capture_reference} - {""}:
                        self._webhooks[name].append(fact)

    def from_file(self, payments: Iterable[EarlierPayment], advance: Callable[[int], object]) -> None:
        """A second run passes quickly over the payments that the first one stored."""
        if TRAITS[self.account.provider].charge_ids:
            self._look_alikes = known_by_one_id(self.account)
        # Once is enough, since the file cannot list a charge that is asked for later. The provider's list has our tags.
        self._unanswered = unanswered_charges(self.account)
        remaining = iter(payments)
        while batch := list(islice(remaining, BATCH)):
            self._commit(batch)
            advance(sum(bool(each.sale) for each in batch))

    def saved_cursor(self, since: date) -> str:
        """Where an unfinished run with the same date stopped."""
        states = AccountState.objects.filter(account=self.account, payments_since=since)
        return "" if self.dry_run else states.values_list("payments_cursor", flat=True).first() or ""

    def from_provider(self, since: date, order_key: str, advance: Callable[[int], object]) -> None:
        """Raises ProviderError, or Unsupported if the provider lists no payments."""
        for batch, cursor in self._pages(since, order_key):
            self._commit(batch, {"payments_since": since if cursor else None, "payments_cursor": cursor})
            advance(sum(bool(each.sale) for each in batch))

    def _pages(self, since: date, order_key: str) -> Iterator[tuple[Sequence[EarlierPayment], str]]:
        gateway, start = accounts.get_gateway(self.account.id), posting.midnight(self.account, since)

        async def ask(cursor: str) -> tuple[Sequence[EarlierPayment], str]:
            http = ProviderHttp(PAGE_SECONDS)
            return await gateway.adapter.list_payments(http, gateway.account, start, cursor, order_key)

        cursor = self.saved_cursor(since)
        while True:
            batch, cursor = _patiently(partial(outbound.wait_for, partial(ask, cursor)))
            yield batch, cursor
            if not cursor:
                return

    def finish(self, source: str) -> None:
        """Let the report rows and webhooks that waited for these payments find them."""
        if self.dry_run:
            return
        account, waiting = self.account, unmatched.facts_at(self.account.id)
        named: list[tuple[str, list[str], list[str]]] = [
            (account.id, [], [name for fact in facts for name in fact.references])
            for facts in waiting.values()
        ]
        found = [key for key, (payment_id, _) in zip(waiting, payments_of(named), strict=True) if payment_id]
        unmatched.read_again(found)
        if self.totals.added or self.totals.refunds or self.totals.disputes:
            about = {"subject": account.id, "merchant_id": account.merchant_id}
            audit_log.record(
                actor=self.actor,
                action="payments.imported",
                source=source,
                payments=self.totals.added,
                **about,
            )
        if Import.objects.filter(account=account).exists():
            review.run(account.id)

    def _commit(self, batch: Sequence[EarlierPayment], position: dict[str, object] | None = None) -> None:
        batch = [self._with_webhooks(each) for each in batch]
        if self._rolled_back:
            disputes = [
                each for each in batch if not (each.sale or self._rolled_back.isdisjoint(each.references))
            ]
            self.totals.disputes += len(disputes)
            batch = [each for each in batch if each not in disputes]
        try:
            totals = self._try(batch, position)
        except IntegrityError as error:
            if db.violated_constraint(error) != "one_live_payment_per_order":
                raise
            # The shop has just taken one of these orders, and the second try sees that.
            totals = self._try(batch, position)
        self.totals.add(totals)

    def _try(self, batch: Sequence[EarlierPayment], position: dict[str, object] | None) -> ImportTotals:
        account = self.account
        with merchant_lock(account.merchant_id):
            totals, references = take_over(
                account,
                batch,
                books_begin=posting.midnight(account, account.books_from),
                actor=self.actor,
                paid_before_books=self._paid_before_books(batch),
                look_alikes=self._look_alikes,
                unanswered=self._unanswered,
            )
            if self.dry_run:
                transaction.set_rollback(True)
                self._rolled_back.update(references if position else ())
                return totals
            self._take_rows_back(references)
            if position:
                AccountState.objects.update_or_create(account=account, defaults=position)
        return totals

    def _with_webhooks(self, earlier: EarlierPayment) -> EarlierPayment:
        """A refund or dispute whose webhook waits in a case belongs to the past too, so it sends no event."""
        names = earlier.references if earlier.sale and self._webhooks else ()
        facts = [fact for name in names for fact in self._webhooks.get(name, ())]
        return earlier._replace(later=[*earlier.later, *facts]) if facts else earlier

    def _paid_before_books(self, batch: Sequence[EarlierPayment]) -> dict[str, datetime]:
        """The provider's own date decides, since the opening balance goes by it."""
        account, begin = self.account, posting.midnight(self.account, self.account.books_from)
        sales = [each.sale for each in batch if each.sale and (each.sale.occurred_at or begin) >= begin]
        rows = Match.objects.filter(
            account=account,
            outside_payment__in=[name for sale in sales for name in sale.references],
            row__effective_date__lt=account.books_from,
        ).exclude(outside_payment="")
        found = rows.values_list("outside_payment", "row__effective_date", "row__time")
        return {name: at or posting.noon(account, day) for name, day, at in found}

    def _take_rows_back(self, references: Sequence[str]) -> None:
        """Book again, as these payments' own, the rows that were booked before the payments were known."""
        if not references:
            return
        # Rows have no index by reference. So they are read once, and again only if a file has moved on since.
        files = list(
            Import.objects.filter(account=self.account).order_by("id").values_list("status", "rows_taken")
        )
        if files != self._rows_as_of:
            self._rows, self._rows_as_of = defaultdict(list), files
            for row_id, *names in db.run(_BOOKED_AS_NOBODYS, self.account.id, self.account.books_from):
                for name in set(names) - {""}:
                    self._rows[name].append(row_id)
        if named := {row_id for name in references for row_id in self._rows.get(name, ())}:
            still = Match.objects.filter(
                row__in=removal.among(named), payment_id="", state__in=(MatchState.OUTSIDE, MatchState.BOOKED)
            )
            undoing = removal.Undoing(self.actor, "Its payment was imported")
            followers.book_again(self.account, list(still.values_list("row", flat=True)), undoing)


def _patiently(
    ask: Callable[[], tuple[Sequence[EarlierPayment], str]],
) -> tuple[Sequence[EarlierPayment], str]:
    """Wait out a rate limit or a short outage. Any other refusal would only be repeated."""
    for tries in count(1):
        try:
            return ask()
        except ProviderError as error:
            if tries == TRIES or (error.status not in (0, 408, 429) and error.status < 500):
                raise
        time.sleep(back_off(tries, longest=timedelta(minutes=1)).total_seconds())
    raise AssertionError
