"""An import at the terminal: its progress bar and its summary."""

from django.core.management.base import CommandError
from tqdm import tqdm

from core.cases.operators import Refused
from reconciliation.formats.arguments import see_flag
from reconciliation.importing import imports
from reconciliation.matching.coverage import Span
from reconciliation.models import Import, MatchState, Mismatch


def run_and_describe(file: Import) -> str:
    with tqdm(
        total=1.0, bar_format="{desc:<24}{percentage:3.0f}% |{bar}| {elapsed}", disable=None, leave=False
    ) as bar:

        def show(progress: imports.Progress) -> None:
            bar.set_description_str(progress.label, refresh=False)
            bar.update(progress.fraction - bar.n)

        try:
            file = imports.run(file, show)
        except Refused as refusal:
            raise CommandError(str(refusal)) from None
    if file.status == Import.Status.REFUSED:
        raise CommandError(f"{file.name}: {file.error}{see_flag(file.needs)} Nothing was changed.")
    return _describe(file)


def _describe(file: Import) -> str:
    summary = imports.summary(file)
    period = f", {Span(file.first_day, file.last_day)}" if file.first_day and file.last_day else ""
    lines = [
        ("File", f"{file.name} ({file.format}{period})"),
        (
            "Rows",
            f"{file.rows_read:,} read, {file.rows_added:,} added, {file.rows_repeated:,} stored before"
            + (f", {len(file.left_out):,} left out" if file.left_out else ""),
        ),
    ]
    if file.is_statement:
        lines.append(("", f"{summary.deposits:,} matched to a payout"))
    lines += [
        ("", f"{summary.states[state]:,} {str(state.label).lower()}")
        for state in MatchState
        if state in summary.states
    ]
    lines.append(("Journals", f"{file.journals:,} posted"))
    lines += [("Failed check", check) for check in file.failed_checks]
    lines += [("Warning", warning) for warning in file.warnings]
    kinds = [
        f"{count:,} {str(Mismatch(kind).label).lower()}" for kind, count in sorted(summary.mismatches.items())
    ]
    lines.append(("Open cases", ", ".join(kinds) or "none"))
    return "\n".join(f"{label:<14}{text}" for label, text in lines)
