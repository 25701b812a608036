import os
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from getpass import getpass
from typing import Any

import orjson
from django.contrib.auth.models import User
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.core.management.base import BaseCommand, CommandError
from django.db import OperationalError, ProgrammingError

from config import onboarding
from config.environment import count
from config.onboarding import SetupPlan, SetupResult, find_account, find_merchant
from core.models import Merchant, Mode, ProviderAccount
from payments.accounts import webhook_url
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


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        # Without the text, which may be a secret.
        raise ArgumentTypeError("write NAME=VALUE")
    return name, value


class Command(BaseCommand):
    help = (
        "Create an operator, a merchant, its API key, a provider account and the shop's endpoint. "
        "It asks for what the flags leave out, and can be run again to add more. "
        f"A secret can also come from {variable('<name>')}, or from standard input if its value is -."
    )
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        adapters = [get_adapter(name) for name in provider_names()]
        credentials = " ".join(f"{each.label}: {', '.join(each.credentials)}." for each in adapters)
        options = " ".join(f"{each.label}: {', '.join(each.options) or 'none'}." for each in adapters)
        add("--operator", metavar="NAME", help="A console user with every permission.")
        add("--operator-password", metavar="SECRET")
        add("--merchant", metavar="NAME", help="A new merchant's name, or an existing one's name or id.")
        add("--mode", choices=Mode.values, help="For good. A new merchant's default is test.")
        add("--time-zone", metavar="ZONE", help="Of the merchant's books, such as Europe/Madrid (UTC).")
        add("--new-key", action="store_true", help="Issue another API key.")
        add("--provider", choices=provider_names())
        add("--account", metavar="NAME", help="A new account's name, or an existing one's name or id.")
        add(
            "--credential",
            dest="credentials",
            type=pair,
            action="append",
            metavar="NAME=SECRET",
            help=credentials,
        )
        add("--option", dest="options", type=pair, action="append", metavar="NAME=VALUE", help=options)
        add("--public-key", metavar="KEY", help="What the browser's card form needs.")
        add("--api-base", metavar="URL", help="Points a test account at a sandbox.")
        add("--rate-limit", type=count, metavar="N", help="Calls a second to the provider.")
        add("--checkout-methods", metavar="LIST", help="What the checkout page offers: card,ideal or none.")
        add("--webhook-secret", metavar="SECRET", help="What the provider signs its webhooks with.")
        add("--endpoint", metavar="URL", help="Where the shop receives events.")
        add("--no-input", "--noinput", action="store_true", help="Ask nothing, even at a terminal.")
        add("--json", action="store_true", help="Print the result as JSON, and ask nothing.")

    def handle(self, *args: Any, **options: Any) -> None:
        plan = SetupPlan(
            **{each.name: options[each.name] for each in fields(SetupPlan) if options[each.name]}
        )
        plan.credentials, plan.options = dict(plan.credentials), dict(plan.options)
        prompts = SetupPrompts(asking=sys.stdin.isatty() and not options["no_input"] and not options["json"])
        try:
            prompts.complete(plan)
            result = onboarding.carry_out(plan)
        except ValidationError as error:
            raise CommandError(f"Nothing was changed.\n{_explain(error)}") from None
        except (EOFError, KeyboardInterrupt):
            raise CommandError("Stopped. Nothing was changed.") from None
        except (OperationalError, ProgrammingError) as error:
            problem = "The database is not ready. Is `cuadre up` running, or has `cuadre migrate` run?"
            raise CommandError(f"{problem}\n{error}") from None
        for note in result.notes:
            # Standard output may be JSON that a script reads.
            self.stderr.write(note, style_func=str)
        if options["json"]:
            self.stdout.write(orjson.dumps(_summary(result)).decode())
            return
        if plan.operator:
            self.stdout.write(f"Operator         {plan.operator}")
        self._show(result)
        if result.account:
            self._connect_webhooks(result.account, prompts)

    def _show(self, result: SetupResult) -> None:
        if result.merchant:
            self.stdout.write(f"Merchant         {result.merchant.id}  {result.merchant}")
        if result.account:
            self.stdout.write(f"Account          {result.account.id}  {result.account}")
        if result.api_key:
            self.stdout.write(f"API key          {result.api_key}  (shown only now)")
        if result.endpoint_secret:
            self.stdout.write(f"Endpoint secret  {result.endpoint_secret}  (shown only now)")

    def _connect_webhooks(self, account: ProviderAccount, prompts: SetupPrompts) -> None:
        adapter = get_adapter(account.provider)
        self.stdout.write(f"\nAt {adapter.label}, send webhooks to\n  {webhook_url(account.id)}")
        self.stdout.write("\n  ".join(["for these events:", *adapter.webhook_events]))
        if not account.webhook_secrets.exists() and not self._ask_for_webhook_secret(account, prompts):
            self.stdout.write(f"\nWebhooks are refused until you add the {adapter.webhook_secret_label}:")
            self.stdout.write(f"  cuadre setup --account {account.id}")
            self.stdout.write("It asks for the secret, or takes --webhook-secret.")
        self.stdout.write(f"\nTo try the account: cuadre check_account {account.id}")

    def _ask_for_webhook_secret(self, account: ProviderAccount, prompts: SetupPrompts) -> bool:
        """Whether one was added."""
        question = f"\n{get_adapter(account.provider).webhook_secret_label}, or empty to add it later"
        with suppress(EOFError, KeyboardInterrupt):
            while secret := prompts.hidden(question).strip():
                try:
                    onboarding.add_webhook_secret(account, secret)
                except ValidationError as error:
                    self.stderr.write(" ".join(error.messages))
                else:
                    return True
        return False


def _summary(result: SetupResult) -> dict[str, Any]:
    account = result.account
    return {
        "merchant": result.merchant and result.merchant.id,
        "api_key": result.api_key,
        "account": account and account.id,
        "webhook_url": account and webhook_url(account.id),
        "webhook_events": account and list(get_adapter(account.provider).webhook_events),
        "endpoint_secret": result.endpoint_secret,
    }


def _explain(error: ValidationError) -> str:
    problems = error.message_dict if hasattr(error, "error_dict") else {NON_FIELD_ERRORS: error.messages}
    return "\n".join(
        message if name == NON_FIELD_ERRORS else f"{name}: {message}"
        for name, messages in problems.items()
        for message in messages
    )
