import shutil
import sys
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from reconciliation.finance import exports
from reconciliation.management.arguments import add_merchant_argument, chosen_month


class Command(BaseCommand):
    help = "Write one of a month's finance reports. A closed month's is the same, byte for byte, every time."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("kind", choices=exports.KINDS)
        parser.add_argument("--period", required=True, metavar="YYYY-MM")
        parser.add_argument("--format", choices=("csv", "xlsx"), help="by default, as --output ends, or csv")
        parser.add_argument("-o", "--output", metavar="FILE", help="by default, standard output")
        add_merchant_argument(parser)

    def handle(self, *args: Any, kind: str, output: str | None, **options: Any) -> None:
        month, formats = chosen_month(options["merchant"], options["period"]), exports.formats_of(kind)
        ending = Path(output or "").suffix.lower().removeprefix(".")
        extension = options["format"] or (ending if ending in formats else formats[0])
        if extension not in formats:
            raise CommandError("The bundle is a ZIP, and takes no --format.")
        pieces = exports.export(month, kind, extension)
        try:
            if output and output != "-":
                # An export that fails halfway must not replace a whole one.
                with TemporaryFile() as whole:
                    whole.writelines(pieces)
                    whole.seek(0)
                    with open(output, "wb") as file:
                        shutil.copyfileobj(whole, file)
            elif extension != "csv" and sys.stdout.isatty():
                raise CommandError(
                    f"This is not text. Add --output {exports.file_name(month, kind, extension)}"
                )
            else:
                sys.stdout.buffer.writelines(pieces)
                sys.stdout.flush()
        except OSError as fault:
            raise CommandError(f"Cannot write {output or 'the output'}: {fault.strerror or fault}") from None
