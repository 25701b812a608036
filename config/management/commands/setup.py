import sys
from argparse import ArgumentParser, ArgumentTypeError
from contextlib import suppress
from dataclasses import fields
from typing import Any

import orjson
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.core.management.base import BaseCommand, CommandError
from django.db import OperationalError, ProgrammingError

from config import onboarding
from config.environment import count
from config.management.prompts import SetupPrompts, variable
from config.onboarding import SetupPlan, SetupResult
from core.models import Mode, ProviderAccount
from payments.accounts import webhook_url
from payments.providers import get_adapter, provider_names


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
        add("--webhook-secret", metavar="SECRET", help="What the provider signs its webhooks with.")
        add("--endpoint", metavar="URL", help="Where the shop receives events.")
        add("--no-input", "--noinput", action="store_true", help="Ask nothing, even at a terminal.")
        add("--json", action="store_true", help="Print the result as JSON, and ask nothing.")

    def handle(self, *args: Any, **options: Any) -> None:
        plan = SetupPlan(
            **{each.name: options[each.name] for each in fields(SetupPlan) if options[each.name]}
        )
        plan.credentials, plan.options = dict(plan.credentials), dict(plan.options)
        interview = SetupPrompts(
            asking=sys.stdin.isatty() and not options["no_input"] and not options["json"]
        )
        try:
            interview.complete(plan)
            outcome = onboarding.carry_out(plan)
        except ValidationError as error:
            raise CommandError(f"Nothing was changed.\n{_explain(error)}") from None
        except (EOFError, KeyboardInterrupt):
            raise CommandError("Stopped. Nothing was changed.") from None
        except (OperationalError, ProgrammingError) as error:
            problem = "The database is not ready. Is `cuadre up` running, or has `cuadre migrate` run?"
            raise CommandError(f"{problem}\n{error}") from None
        for note in outcome.notes:
            # Standard output may be JSON that a script reads.
            self.stderr.write(note, style_func=str)
        if options["json"]:
            self.stdout.write(orjson.dumps(_summary(outcome)).decode())
            return
        if plan.operator:
            self.stdout.write(f"Operator         {plan.operator}")
        self._show(outcome)
        if outcome.account:
            self._connect_webhooks(outcome.account, interview)

    def _show(self, outcome: SetupResult) -> None:
        if outcome.merchant:
            self.stdout.write(f"Merchant         {outcome.merchant.id}  {outcome.merchant}")
        if outcome.account:
            self.stdout.write(f"Account          {outcome.account.id}  {outcome.account}")
        if outcome.api_key:
            self.stdout.write(f"API key          {outcome.api_key}  (shown only now)")
        if outcome.endpoint_secret:
            self.stdout.write(f"Endpoint secret  {outcome.endpoint_secret}  (shown only now)")

    def _connect_webhooks(self, account: ProviderAccount, interview: SetupPrompts) -> None:
        adapter = get_adapter(account.provider)
        self.stdout.write(f"\nAt {adapter.label}, send webhooks to\n  {webhook_url(account.id)}")
        self.stdout.write("\n  ".join(["for these events:", *adapter.webhook_events]))
        if not account.webhook_secrets.exists() and not self._ask_for_webhook_secret(account, interview):
            self.stdout.write(f"\nWebhooks are refused until you add the {adapter.webhook_secret_label}:")
            self.stdout.write(f"  cuadre setup --account {account.id}")
            self.stdout.write("It asks for the secret, or takes --webhook-secret.")
        self.stdout.write(f"\nTo try the account: cuadre check_account {account.id}")

    def _ask_for_webhook_secret(self, account: ProviderAccount, interview: SetupPrompts) -> bool:
        """Whether one was added."""
        question = f"\n{get_adapter(account.provider).webhook_secret_label}, or empty to add it later"
        with suppress(EOFError, KeyboardInterrupt):
            while secret := interview.hidden(question).strip():
                try:
                    onboarding.add_webhook_secret(account, secret)
                except ValidationError as error:
                    self.stderr.write(" ".join(error.messages))
                else:
                    return True
        return False


def _summary(outcome: SetupResult) -> dict[str, Any]:
    account = outcome.account
    return {
        "merchant": outcome.merchant and outcome.merchant.id,
        "api_key": outcome.api_key,
        "account": account and account.id,
        "webhook_url": account and webhook_url(account.id),
        "webhook_events": account and list(get_adapter(account.provider).webhook_events),
        "endpoint_secret": outcome.endpoint_secret,
    }


def _explain(error: ValidationError) -> str:
    problems = error.message_dict if hasattr(error, "error_dict") else {NON_FIELD_ERRORS: error.messages}
    return "\n".join(
        message if name == NON_FIELD_ERRORS else f"{name}: {message}"
        for name, messages in problems.items()
        for message in messages
    )
