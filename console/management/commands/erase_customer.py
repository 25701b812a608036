from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from console.maintenance import erasure
from core.audit.audit_log import shell_actor
from core.models import Merchant
from payments.models import Payment


class Command(BaseCommand):
    help = "Erase a customer's personal data from their payments, for good. The books stay as they are."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("email", nargs="?", default="", help="Every payment with this address.")
        parser.add_argument(
            "--payment", action="extend", nargs="+", default=[], metavar="ID", help="And these."
        )
        parser.add_argument(
            "--merchant", default="", metavar="ID", help="Look for the address only at this one."
        )
        parser.add_argument(
            "--reason", default="The customer asked.", help="For the audit log, which is never erased."
        )
        parser.add_argument("--dry-run", action="store_true", help="Only list the payments.")

    def handle(self, *args: Any, **options: Any) -> None:
        email, named, merchant = options["email"].strip(), options["payment"], options["merchant"]
        if not (email or named):
            raise CommandError("Give an e-mail address or --payment.")
        if email and email.lower() in options["reason"].lower():
            raise CommandError("The reason is kept for good, so it must not hold the address.")
        if merchant and not Merchant.objects.filter(id=merchant).exists():
            raise CommandError(f"There is no merchant with the id {merchant}.")
        if missing := set(named) - set(Payment.objects.filter(id__in=named).values_list("id", flat=True)):
            raise CommandError(f"There is no payment {', '.join(sorted(missing))}. Nothing was erased.")
        found = sorted({*named, *erasure.payments_of(email, merchant)})
        if options["dry_run"] or not found:
            self.stdout.write("\n".join(found) or "No payment has that address.")
            return
        outcome = erasure.erase_on_request(found, actor=shell_actor(), reason=options["reason"])
        self.stdout.write(f"Payments erased: {len(outcome.erased)}.")
        for key in outcome.waiting:
            self.stdout.write(f"{key} is still under way, or in a case. It will be erased once that ends.")
