import csv
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from reconciliation.finance.verification import MAX_LINE_BYTES, Broken, verify


class Command(BaseCommand):
    help = "Check a month's evidence bundle. It needs no database and no secrets."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file")
        parser.add_argument("--head", default="", help="the chain head that was noted at the close")
        parser.add_argument("--sha256", default="", help="the bundle's SHA-256 that was noted at the close")

    def handle(self, *args: Any, file: str, head: str, sha256: str, **options: Any) -> str:
        # A memo can pass the usual limit. It is set here because it holds for the whole process.
        csv.field_size_limit(MAX_LINE_BYTES)
        try:
            with open(file, "rb") as content:
                manifest, journals, digest = verify(content, head=head, sha256=sha256)
        except OSError as fault:
            raise CommandError(f"{file}: {fault.strerror or fault}") from None
        except Broken as fault:
            raise CommandError(f"{file} is not intact: {fault}.") from None
        closed = manifest["closed"]
        lines = [
            f"Intact: {len(manifest['files'])} files and {journals} journals.",
            f"Merchant    {manifest['merchant_name']}",
            f"Month       {manifest['month']} ({manifest['time_zone']})",
            f"Closed      {closed['at']} by {closed['by']}"
            if closed
            else "Closed      not yet, so it may grow",
            *(f"Confirmed   {warning}" for warning in manifest["warnings"]),
            f"Chain head  {manifest['head']}",
            f"SHA-256     {digest}",
        ]
        if not (head or sha256):
            lines.append(
                "To rule out a bundle that was forged as a whole, give --head or --sha256 from your records."
            )
        return "\n".join(lines)
