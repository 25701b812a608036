"""What a file holds, in figures, without storing anything."""

from collections import Counter
from dataclasses import asdict, replace
from typing import IO, Any

from core.money import format_money
from reconciliation.formats.arguments import with_flag
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.options import DATE_ORDERS, Options
from reconciliation.formats.providers.traits import FINAL_RECORDS
from reconciliation.formats.reading.columns import folded
from reconciliation.formats.report import open_report
from reconciliation.formats.rows import RowKind


def inspect(file: IO[bytes], options: Options) -> dict[str, Any]:
    """Counts and totals by net effect, in minor units, with the file's controls."""
    try:
        return _figures(file, options)
    except Unreadable as fault:
        if fault.option != "date_order":
            raise
        doubt = fault
    # The totals are the same in any order that reads the dates. The days are not, so none is given.
    order = next(order for order in DATE_ORDERS if order in doubt.fix)
    figures = _figures(file, replace(options, date_order=order))
    for period in (figures, *figures["statements"]):
        period["first_day"] = period["last_day"] = None
    figures["warnings"].insert(0, f"an import will refuse this file as it is: {with_flag(doubt)}")
    return figures


def _figures(file: IO[bytes], options: Options) -> dict[str, Any]:
    report = open_report(file, options)
    entries = 0
    credits: Counter[str] = Counter()
    debits: Counter[str] = Counter()
    types: Counter[tuple[str, str]] = Counter()
    lifecycle = RowKind.LIFECYCLE
    for row in report.rows():
        types[row.kind, row.type] += 1
        if row.kind is not lifecycle or folded(row.type) in FINAL_RECORDS:
            entries += 1
            (debits if row.net < 0 else credits)[row.currency] += abs(row.net)
    kinds: Counter[str] = Counter()
    words: Counter[str] = Counter()
    for (kind, word), count in types.items():
        kinds[kind] += count
        words[word] += count
    currencies, controls = sorted({*credits, *debits}), report.controls
    return {
        "format": report.format,
        "source": report.format.source,
        "entries": entries,
        "credits": {currency: credits[currency] for currency in currencies},
        "debits": {currency: debits[currency] for currency in currencies},
        "failed_checks": controls.failed_checks,
        "warnings": controls.warnings,
        "first_day": controls.first_day,
        "last_day": controls.last_day,
        "kinds": dict(kinds),
        "row_types": {word: count for word, count in words.items() if word},
        "batches": [{"account": account, "number": number} for account, number in sorted(controls.batches)],
        "statements": [asdict(statement) for statement in controls.statements],
    }


def describe(figures: dict[str, Any]) -> str:
    """The same for a person."""
    lines = [("Format", figures["format"]), ("Entries", f"{figures['entries']:,}")]
    if figures["first_day"]:
        lines.append(("Period", f"{figures['first_day']} to {figures['last_day']}"))
    if figures["batches"]:
        lines.append(("Batches", ", ".join(str(batch["number"]) for batch in figures["batches"])))
    if figures["kinds"]:
        lines.append(("Rows", ", ".join(f"{count:,} {kind}" for kind, count in figures["kinds"].items())))
    for label in ("Credits", "Debits"):
        lines += [
            (label, format_money(total, currency)) for currency, total in figures[label.lower()].items()
        ]
    lines += [("Failed", check) for check in figures["failed_checks"]] or [("Checks", "none failed")]
    lines += [("Warning", warning) for warning in figures["warnings"]]
    return "\n".join(f"{label:<9}{value}" for label, value in lines)
