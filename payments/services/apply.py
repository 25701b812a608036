"""The one way in for evidence, from responses, webhooks, look-ups, reports and operators."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from django.db.models import Min

from core import db
from payments import accounts, repository, tags
from payments.models import Kind, Operation
from payments.models.operation import OPEN
from payments.providers.facts import Fact, FactSource
from payments.rules.aggregate import FactResult
from payments.rules.evidence import decide


class Evidence(NamedTuple):
    account_id: str
    source: FactSource
    fact: Fact


class ApplyResult(NamedTuple):
    verdict: FactResult
    payment_id: str = ""
    # Why it was filed.
    reason: str = ""


class _Owner(NamedTuple):
    payment_id: str
    account_id: str


def apply(batch: Sequence[Evidence], *, actor: str = "system") -> list[ApplyResult]:
    """Match each fact to its payment, decide, and commit the outcome with the caller's transaction.

    The same facts, in any order and any number of times, end in the same balances. A fact that matches
    nothing changes nothing: its caller keeps it, and tries again or opens a case.
    """
    matches = _match(batch)
    with repository.changing(
        [match for match in matches if isinstance(match, str)], actor=actor
    ) as aggregates:
        return [
            ApplyResult(decide(aggregates[match], evidence.fact, evidence.source), match)
            if isinstance(match, str)
            else match
            for evidence, match in zip(batch, matches, strict=True)
        ]


def references_of(fact: Fact) -> list[str]:
    return [
        name for name in (fact.attempt_reference, fact.reference, fact.alias, fact.capture_reference) if name
    ]


def _match(batch: Sequence[Evidence]) -> list[str | ApplyResult]:
    """For each fact, its payment's id, or why it has none. Order numbers and amounts are never used."""
    installation = tags.installation()
    parsed = [tags.parse(evidence.fact.tag) for evidence in batch]
    rows = db.run(
        "SELECT id, payment_id, account_id FROM payments_operation WHERE id = ANY($1)",
        [tag.operation_id for tag in parsed if tag and tag.installation == installation],
    )
    by_id = {operation_id: _Owner(*owner) for operation_id, *owner in rows}
    tagged = [
        by_id.get(tag.operation_id) if tag and tag.installation == installation else None for tag in parsed
    ]
    by_reference = _owners_of(
        [
            name
            for evidence, owner in zip(batch, tagged, strict=True)
            if not owner
            for name in references_of(evidence.fact)
        ]
    )
    matches: list[str | ApplyResult] = []
    for evidence, tag, owner in zip(batch, parsed, tagged, strict=True):
        owners = (
            [owner]
            if owner
            else [each for name in references_of(evidence.fact) for each in by_reference[name]]
        )
        provider = accounts.get_gateway(evidence.account_id).row.provider
        if ours := next((each for each in owners if each.account_id == evidence.account_id), None):
            matches.append(ours.payment_id)
        elif any(repository.provider_of(each.account_id).name == provider for each in owners):
            matches.append(
                ApplyResult(FactResult.FILED, reason="It belongs to another account of this installation.")
            )
        elif tag and tag.installation != installation:
            matches.append(ApplyResult(FactResult.FILED, reason="It was tagged by another installation."))
        else:
            matches.append(ApplyResult(FactResult.UNMATCHED))
    return matches


_BY_REFERENCE = """
SELECT provider_reference, payment_id, account_id FROM payments_operation
WHERE provider_reference = ANY($1) AND provider_reference <> ''
UNION
SELECT alias, payment_id, account_id FROM payments_operation WHERE alias = ANY($1) AND alias <> ''
"""


def _owners_of(references: list[str]) -> defaultdict[str, list[_Owner]]:
    found = defaultdict(list)
    for reference, *owner in db.run(_BY_REFERENCE, references) if references else ():
        found[reference].append(_Owner(*owner))
    return found


def any_is_our_reference(references: list[str]) -> bool:
    return bool(_owners_of(references))


def oldest_unanswered_attempt(account_id: str) -> datetime | None:
    """When the oldest attempt was sent whose provider reference we lack. Unmatched news may be about it."""
    attempts = Operation.objects.filter(
        OPEN, kind=Kind.AUTHORIZE, account_id=account_id, provider_reference=""
    )
    return attempts.aggregate(oldest=Min("first_sent_at"))["oldest"]
