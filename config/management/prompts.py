"""Completes a setup plan from the environment, from standard input and, at a terminal, by asking."""

import os
import sys
from collections.abc import Sequence
from getpass import getpass

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError

from config.onboarding import SetupPlan, find_account, find_merchant
from core.models import Merchant, Mode, ProviderAccount
from payments.providers import get_adapter, provider_names


def variable(secret_name: str) -> str:
    return f"CUADRE_SETUP_{secret_name.upper()}"


class SetupPrompts:
    def __init__(self, *, asking: bool) -> None:
        self.asking = asking

    def complete(self, plan: SetupPlan) -> None:
        self._operator(plan)
        merchant = self._merchant(plan)
        self._account(plan, merchant)
        plan.webhook_secret = self.secret("webhook_secret", plan.webhook_secret)
        if merchant is None:
            plan.endpoint = plan.endpoint or self._ask("The shop's URL for events (empty for none)")

    def secret(self, name: str, given: str, question: str = "") -> str:
        """From the flag, where `-` means a line of standard input; else the environment; else a prompt."""
        if given == "-":
            if not (line := sys.stdin.readline().rstrip("\r\n")):
                raise ValidationError({name: "Standard input has no line for it."})
            return line
        given = given or os.environ.get(variable(name), "")
        return given or (self.hidden(question) if question else "")

    def hidden(self, question: str) -> str:
        return getpass(f"{question}: ") if self.asking else ""

    def _operator(self, plan: SetupPlan) -> None:
        if not plan.operator and not User.objects.exists():
            plan.operator = self._ask("The first operator's user name", default="admin")
        new = plan.operator and not User.objects.filter(username=plan.operator).exists()
        typed = self.asking and not plan.operator_password and variable("operator_password") not in os.environ
        question = "Password, of 12 characters or more" if new else ""
        plan.operator_password = self.secret("operator_password", plan.operator_password, question)
        if new and typed and getpass("The same password again: ") != plan.operator_password:
            raise ValidationError({"operator_password": "The two passwords differ."})

    def _merchant(self, plan: SetupPlan) -> Merchant | None:
        if not self.asking and not (plan.merchant or plan.provider or plan.account or plan.credentials):
            return None
        if not plan.merchant and not ProviderAccount.objects.filter(id=plan.account).exists():
            first = Merchant.objects.order_by("id").first()
            plan.merchant = self._ask("Merchant's name", default=first.name if first else "My shop")
        if plan.merchant and not Merchant.objects.filter(id=plan.merchant).exists():
            modes = list(Merchant.objects.filter(name=plan.merchant).values_list("mode", flat=True))
            usual = modes[0] if len(modes) == 1 else Mode.TEST.value
            plan.mode = plan.mode or self._ask("Mode", default=usual, choices=Mode.values)
        if (merchant := find_merchant(plan)) is None:
            self._confirm_further_merchant(plan.merchant)
            plan.time_zone = plan.time_zone or self._ask("Time zone of its books", default="UTC")
        return merchant

    def _confirm_further_merchant(self, name: str) -> None:
        """A merchant can never be deleted, so a mistyped name must not make one."""
        if self.asking and (others := ", ".join(map(str, Merchant.objects.order_by("name")))):
            question = f"Create a new merchant {name}, beside {others}"
            if self._ask(question, default="no", choices=("yes", "no")) != "yes":
                raise ValidationError({"merchant": f"There is no merchant {name}."})

    def _account(self, plan: SetupPlan, merchant: Merchant | None) -> None:
        if not plan.provider and not plan.account and not plan.webhook_secret:
            plan.provider = self._ask("Provider (empty for none)", choices=provider_names())
        named = plan.provider or plan.account or plan.credentials
        account = find_account(merchant, plan) if merchant and named else None
        if not (provider := account.provider if account else plan.provider):
            return
        adapter = get_adapter(provider)
        credentials = dict(plan.credentials)
        for name, meaning in adapter.credentials.items():
            credentials[name] = self.secret(name, credentials.get(name, ""), "" if account else meaning)
        plan.credentials = {name: value for name, value in credentials.items() if value}
        if account is None:
            options = {
                name: plan.options.get(name) or self._ask(meaning)
                for name, meaning in adapter.options.items()
            }
            plan.options = {name: value for name, value in {**plan.options, **options}.items() if value}
            plan.public_key = plan.public_key or self._ask("Public key for the card form (empty for none)")

    def _ask(self, question: str, *, default: str = "", choices: Sequence[str] = ()) -> str:
        prompt = (
            question + (f": {', '.join(choices)}" if choices else "") + (f" [{default}]" if default else "")
        )
        while self.asking:
            answer = input(f"{prompt}: ").strip() or default
            if not answer or not choices or answer in choices:
                return answer
        return ""
