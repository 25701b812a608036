from argparse import ArgumentParser
from typing import Any

from django.contrib.auth.models import User
from django.core.management.base import BaseCommand, CommandError

from console.login import two_factor


class Command(BaseCommand):
    help = "Forget a member of staff's lost device and recovery codes. They enrol again at their next login."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("username")
        parser.add_argument("--reason", required=True, help="For the audit log.")

    def handle(self, *args: Any, username: str, reason: str, **options: Any) -> None:
        user = User.objects.filter(username=username).first()
        if user is None:
            raise CommandError(f"There is no user named {username}.")
        two_factor.reset(user, manager=None, reason=reason)
        self.stdout.write(f"{username} is logged out, and enrols a new device at the next login.")
