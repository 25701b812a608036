from argparse import ArgumentParser
from typing import Any

from django.contrib.auth.models import User
from django.core.management.base import BaseCommand, CommandError

from console.settings import staff
from core.cases.operators import Refused


class Command(BaseCommand):
    help = (
        "Confirm that only its owner can use an account, so that it counts as a second person in approvals."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("username")
        parser.add_argument("--reason", required=True, help="How you know, for the audit log.")

    def handle(self, *args: Any, username: str, reason: str, **options: Any) -> None:
        try:
            staff.vouch(User.objects.get(username=username), voucher=None, reason=reason)
        except User.DoesNotExist:
            raise CommandError(f"There is no user named {username}.") from None
        except Refused as refusal:
            raise CommandError(str(refusal)) from None
        self.stdout.write(f"{username} now counts as a second person.")
