"""Keeps the waiting requests for approval approvable, though some remedies' previews are now worded differently.

A request runs only if its preview still has the digest that was stored. So its sentences are reworded as the
remedy's were, and its digest is made again from the same facts. If a fact has changed, it still goes stale.
"""

import hashlib
import re
from dataclasses import dataclass, replace
from typing import Any

import orjson
from django.db import migrations
from django.db.models import Q

REWORDED = {
    "Link the notice to ": "Link the webhook to ",
    "by the rules that a notice from": "by the rules that a webhook from",
    "Stop waiting with the notice that": "Stop waiting with the webhook that",
    "Only the notice says so.": "Only the webhook says so.",
    "If the notice is right,": "If the webhook is right,",
    "Send anything to the provider.": "Send the provider a charge or a refund.",
    "until it is refunded again, from the payment's page or": "until it is repaid, through Cuadre or",
}
FOLLOWS_THE_CAPTURE = "Do the same with any refund or chargeback of that payment."
FOLLOWS_THE_LINK = (
    "If the provider later reports that this charge took money, that is booked to this payment."
)
TRIGGER = "ALTER TABLE core_approval {} TRIGGER pgtrigger_fixed_columns_1637f"


@dataclass
class Preview:
    will: list[str]
    will_not: list[str]
    warnings: list[str]
    needs_approval: bool
    facts: Any


def digest_of(request: Any, preview: Preview) -> str:
    described = [f"remedy.{request.arguments['remedy']}", request.subject, request.case_version, preview]
    return hashlib.sha256(orjson.dumps(described, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]


def as_asked(apps: Any, request: Any) -> Preview | None:
    """The facts were not stored, but only the right ones give the digest: none, or a payment's version."""
    linked = re.findall(r"^Link the notice to (\w+):", request.preview["will"][0])
    payments = apps.get_model("payments", "Payment").objects.filter(id__in=[request.case.payment_id, *linked])
    for facts in (None, *map(list, payments.values_list("id", "version"))):
        preview = Preview(**request.preview, needs_approval=True, facts=[facts, request.arguments["given"]])
        if digest_of(request, preview) == request.digest:
            return preview
    return None


def would_move_other_rows(apps: Any, request: Any) -> bool:
    """Booking a charge as outside activity now also books again its refunds and chargebacks that came before."""
    if request.arguments["remedy"] != "book_outside":
        return False
    rows = apps.get_model("reconciliation", "ReportRow").objects
    row = rows.filter(id=request.case.key.rpartition(":")[2], kind="capture").first()
    names = {row.payment_reference, row.charge_id} - {""} if row else ()
    of_payment = Q(payment_reference__in=names) | Q(charge_id__in=names)
    return rows.filter(of_payment, account=request.case.account_id).exclude(kind="capture").exists()


def reworded(remedy: str, preview: Preview) -> Preview:
    def reword(sentences: list[str]) -> list[str]:
        pattern = "|".join(map(re.escape, REWORDED))
        return [re.sub(pattern, lambda old: REWORDED[old[0]], each) for each in sentences]

    will, will_not, warnings = map(reword, (preview.will, preview.will_not, preview.warnings))
    if remedy == "book_outside" and will[0].startswith("Book a capture "):
        will.insert(1, FOLLOWS_THE_CAPTURE)
    if remedy == "link" and "Book anything." in will_not:
        warnings.append(FOLLOWS_THE_LINK)
    if remedy == "release_reserve":
        # The case now stays open until the buyer is repaid.
        will.remove("Close this case.")
    return replace(preview, will=will, will_not=will_not, warnings=warnings)


def reword_requests(apps: Any, schema_editor: Any) -> None:
    for request in apps.get_model("core", "Approval").objects.filter(status="pending", action="remedy"):
        if (asked := as_asked(apps, request)) and not would_move_other_rows(apps, request):
            preview = reworded(request.arguments["remedy"], asked)
            request.preview = {name: getattr(preview, name) for name in request.preview}
            request.digest = digest_of(request, preview)
            request.save(update_fields=["preview", "digest"])


class Migration(migrations.Migration):
    dependencies = [("console", "0005_daily_audit"), ("reconciliation", "0001_initial")]

    operations = [
        migrations.RunSQL(TRIGGER.format("DISABLE"), migrations.RunSQL.noop),
        migrations.RunPython(reword_requests, migrations.RunPython.noop),
        migrations.RunSQL(TRIGGER.format("ENABLE"), migrations.RunSQL.noop),
    ]
