from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from core.audit.audit_log import shell_actor
from core.cases.approvals import Preview
from core.cases.operators import Refused
from core.outbox import replay
from webhooks import refiling


class Command(BaseCommand):
    help = "Run again one group of failed steps, or read again one group of webhooks that an older version filed."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("group", nargs="?", help="A group's name, as --dry-run prints it.")
        parser.add_argument(
            "--dry-run", action="store_true", help="Preview it, or every group, and change nothing."
        )
        parser.add_argument("--reason", default="", help="Why, for the audit log.")
        parser.add_argument(
            "--rate", type=int, default=replay.USUAL_RATE, help="Steps a second (%(default)s)."
        )
        parser.add_argument("--limit", type=int, help="Replay at most this many.")

    def handle(self, *args: Any, **options: Any) -> None:
        name = options["group"]
        if not name and not options["dry_run"]:
            raise CommandError("Name one group. `cuadre replay --dry-run` lists them.")
        if options["limit"] is not None and options["limit"] < 1:
            raise CommandError("--limit must be at least 1.")
        failed = [group for group in replay.open_groups() if name in (None, group.key)]
        filed = [group for group in refiling.filed_groups() if name in (None, group.key)]
        if name and not (failed or filed):
            raise CommandError(f"No open group is named {name}. `cuadre replay --dry-run` lists them.")
        for group in failed:
            self._show(
                f"{group.key}  {group.error}, under version {group.code_version}", replay.preview(group)
            )
        for webhooks in filed:
            heading = f"{webhooks.key}  {webhooks.type}, filed by version {webhooks.code_version}: {webhooks.reason}"
            self._show(heading, refiling.preview(webhooks))
        if options["dry_run"]:
            self.stdout.write("Nothing was changed." if failed or filed else "There is nothing to replay.")
            return
        given: dict[str, Any] = {key: options[key] for key in ("rate", "reason", "limit")} | {
            "actor": shell_actor()
        }
        try:
            queued = (
                replay.replay_group(failed[0], **given) if failed else refiling.read_again(filed[0], **given)
            )
        except Refused as refusal:
            raise CommandError(str(refusal)) from None
        self.stdout.write(f"Queued {queued:,}. The workers run them at {options['rate']} a second.")

    def _show(self, heading: str, preview: Preview) -> None:
        self.stdout.write(heading)
        for label, sentences in (
            ("Will", preview.will),
            ("Will not", preview.will_not),
            ("Mind", preview.warnings),
        ):
            for sentence in sentences:
                self.stdout.write(f"  {label + ':':<10}{sentence}")
        self.stdout.write("")
