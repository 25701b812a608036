import io
import json
from datetime import date

import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command

from console.monitoring import conditions
from core import ttl_cache
from core.merchants import keys
from core.models import ApiKey, Lane, Merchant, ProviderAccount, WebhookSecret
from core.outbox import lanes
from payments.accounts import check_account, get_gateway
from payments.models import Endpoint
from payments.providers import get_adapter
from sandbox.controls import Controls
from sandbox.server import running
from tests.fixtures.console import make_user

pytestmark = pytest.mark.usefixtures("db")

PASSWORD = "a long enough password"
EVERYTHING = (
    *("--operator", "ana", "--operator-password", PASSWORD, "--merchant", "Café Sol"),
    *("--provider", "stripe", "--credential", "secret_key=sk_test_one"),
    *("--webhook-secret", "whsec_one", "--endpoint", "http://127.0.0.1:1/events"),
)


def run(*arguments):
    output = io.StringIO()
    call_command(*arguments, stdout=output)
    ttl_cache.forget()
    return output.getvalue()


def setup(*arguments):
    return json.loads(run("setup", "--json", *arguments))


def counts():
    return [
        model.objects.count() for model in (User, Merchant, ApiKey, ProviderAccount, WebhookSecret, Endpoint)
    ]


def test_one_run_makes_everything_and_a_second_makes_nothing():
    made = setup(*EVERYTHING)

    assert User.objects.get(username="ana", is_superuser=True).check_password(PASSWORD)
    assert keys.authenticate(made["api_key"]).merchant_id == made["merchant"]
    assert made["webhook_url"].endswith(f"/provider/webhooks/{made['account']}")
    assert "payment_intent.succeeded" in made["webhook_events"]
    assert made["endpoint_secret"].startswith("whsec_")

    assert setup(*EVERYTHING) == made | {"api_key": None, "endpoint_secret": None}
    assert counts() == [1] * 6


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (("--operator-password", "short"), "operator_password: This password is too short"),
        (("--time-zone", "Madrid"), "time_zone"),
        (("--mode", "live"), "sk_live_"),
        (("--credential", "secret_key="), "Stripe needs secret_key"),
        (("--credential", "secret=x"), "Stripe has no secret"),
        (("--option", "colour=red"), "no option colour"),
        (("--account", "acct_typo"), "has no account acct_typo"),
        (("--merchant", "mer_typo"), "no such merchant"),
        (("--operator", "Setup"), "operator: .*Cuadre's own"),
        (("--webhook-secret", "pk_test_one"), "webhook_secret: This is not"),
        (("--endpoint", "ftp://127.0.0.1/events"), "url"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_half_made(mistake, message):
    with pytest.raises(CommandError, match=message):
        setup(*EVERYTHING, *mistake)
    assert counts() == [0] * 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--operator", "ana", "--operator-password", "another long password"), "cuadre changepassword ana"),
        (("--operator", "ANA", "--operator-password", PASSWORD), "too like ana"),
        (("--operator", "sara", "--operator-password", PASSWORD), "not an active administrator"),
    ],
)
def test_an_existing_name_is_not_reported_as_an_operator_that_was_set_up(arguments, message):
    setup(*EVERYTHING)
    make_user("support", name="sara")
    with pytest.raises(CommandError, match=message):
        setup(*arguments)
    assert User.objects.get(username="ana").check_password(PASSWORD)


def test_it_says_what_is_new_and_what_was_there_before(capsys):
    assert "Created the operator ana." in run("setup", *EVERYTHING) + capsys.readouterr().err
    setup("--operator", "ana", "--merchant", "Café Sol")
    assert capsys.readouterr().err == "The operator ana already exists, and is unchanged.\n"
    setup("--merchant", "Cafe Sol")
    assert "Created the merchant Cafe Sol (test), beside Café Sol (test)." in capsys.readouterr().err


def test_at_a_terminal_a_further_merchant_takes_a_yes(monkeypatch):
    setup(*EVERYTHING)
    asked = []
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda prompt: asked.append(prompt) or "")
    with pytest.raises(CommandError, match="Nothing was changed"):
        run("setup", "--merchant", "Cafe Sol")
    assert "Café Sol (test)" in asked[-1] and Merchant.objects.count() == 1


def test_secrets_come_from_the_environment_and_from_standard_input(monkeypatch):
    monkeypatch.setenv("CUADRE_SETUP_SECRET_KEY", "sk_test_hidden")
    account = setup("--merchant", "Shop", "--provider", "stripe")["account"]
    setup("--merchant", "Another shop")

    monkeypatch.setattr("sys.stdin", io.StringIO("whsec_piped\r\n"))
    setup("--account", account, "--webhook-secret", "-")

    opened = get_gateway(account).account
    assert (opened.credentials, opened.webhook_secrets) == (
        {"secret_key": "sk_test_hidden"},
        ("whsec_piped",),
    )


def test_other_credentials_replace_an_accounts_only_when_it_is_named_by_its_id():
    first = setup(*EVERYTHING)["account"]
    other = ("--provider", "stripe", "--credential", "secret_key=sk_test_two")

    with pytest.raises(CommandError, match="has other credentials"):
        setup(*other)
    assert setup(*other, "--account", "Stripe UK")["account"] != first
    assert get_gateway(first).account.credentials["secret_key"] == "sk_test_one"

    setup(*other, "--account", first)
    assert get_gateway(first).account.credentials["secret_key"] == "sk_test_two"


@pytest.fixture
def terminal(monkeypatch):
    """Takes each question's first words with its answer, in order, and fails on any other question."""
    script = []

    def answer(prompt):
        start, typed = script.pop(0)
        assert prompt.strip().startswith(start)
        return typed

    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("builtins.input", answer)
    monkeypatch.setattr("config.prompts.getpass", answer)
    yield script
    assert script == []


def test_at_a_terminal_each_wrong_answer_is_asked_again_at_once(terminal, sandbox_controls, capsys):
    theirs = sandbox_controls.create_account("stripe")
    key = theirs.credentials["secret_key"]
    terminal += [
        *(("The first operator", name) for name in ("setup", "two words", "")),
        *(("Password", "short"), ("Password", PASSWORD), ("The same", "a slip")),
        *(("Password", PASSWORD), ("The same", PASSWORD)),
        *(("Merchant", "x" * 101), ("Merchant", "Café Sol"), ("Mode", "prod"), ("Mode", "")),
        *(
            ("Time zone", "Madrid"),
            ("Time zone", "Europe/Madrid"),
            ("Provider", "stirpe"),
            ("Provider", "Stripe"),
        ),
        *(("A secret", typed) for typed in ("", "sk_live_one", "sk_test_revoked")),
        *(
            ("Type them again", ""),
            ("A secret", key),
            ("Public key", "pk_test_1"),
            ("Is this Stripe", "y"),
        ),
        *(("First day", "1/3/2026"), ("First day", "2026-03-01")),
        *(("The shop's URL", "ftp://127.0.0.1/events"), ("The shop's URL", "http://127.0.0.1:1/events")),
        ("Register the webhook", ""),
    ]

    output = run("setup", "--api-base", theirs.api_base)

    account = ProviderAccount.objects.get(merchant__time_zone="Europe/Madrid", public_key="pk_test_1")
    assert (account.shared, account.books_from, counts()) == (True, date(2026, 3, 1), [1] * 6)
    assert User.objects.get().username == "admin"
    assert check_account(account.id) == []
    said = capsys.readouterr().err
    assert "Stripe refused the credentials" in said and key not in output + said


def test_at_a_terminal_adyens_options_are_checked_and_its_key_is_typed(terminal, sandbox_controls):
    theirs = sandbox_controls.create_account("adyen")
    given = theirs.credentials
    typed = {"merchant_account": ["", given["merchant_account"]], "hold_days": ["40", "7"]}
    terminal += [
        *(
            (f"Option {name}.", each)
            for name in get_adapter("adyen").options
            for each in typed.get(name, [""])
        ),
        *(
            ("The API key", "two words"),
            ("The API key", given["api_key"]),
            ("The API key", given["report_api_key"]),
        ),
        *(("The user name", "a:b"), ("The user name", "cuadre"), ("The password", "anything")),
        *(("Public key", ""), ("Is this", ""), ("First day", ""), ("The shop's URL", "")),
        *(("HMAC key", "whsec_typed"), ("HMAC key", given["webhook_secret"])),
    ]
    flags = ("--merchant=Shop", "--mode=test", "--time-zone=UTC", "--provider=adyen")

    output = run("setup", *EVERYTHING[:4], *flags, "--api-base", theirs.api_base)

    account = ProviderAccount.objects.get(shared=False, options__hold_days="7")
    assert get_gateway(account.id).account.webhook_secrets == (given["webhook_secret"],)
    assert f"/provider/webhooks/{account.id}" in output and "REPORT_AVAILABLE" in output


def test_a_typed_live_key_is_not_sent_to_another_address(terminal, sandbox_controls):
    theirs = sandbox_controls.create_account("stripe", mode="live")
    terminal.append(("A secret", theirs.credentials["secret_key"]))
    flags = ("--merchant=Shop", "--mode=live", "--time-zone=UTC", "--provider=stripe")
    with pytest.raises(CommandError, match="api_base: Only a test account"):
        run("setup", *EVERYTHING[:4], *flags, "--api-base", theirs.api_base)
    assert theirs.requests() == []


def test_at_a_terminal_a_dash_asks_for_the_secret(terminal):
    account = setup(*EVERYTHING)["account"]
    terminal.append(("Webhook secret", "whsec_typed"))
    run("setup", "--account", account, "--webhook-secret", "-")
    assert get_gateway(account).account.webhook_secrets[0] == "whsec_typed"


def test_flags_say_whether_the_account_is_shared_and_when_its_books_begin():
    account = ProviderAccount.objects.filter(id=setup(*EVERYTHING, "--shared")["account"])
    setup("--provider=stripe", "--books-from=2026-02-01")
    assert account.values_list("shared", "books_from").get() == (True, date(2026, 2, 1))
    setup("--provider=stripe", "--no-shared")
    assert account.values_list("shared", "books_from").get() == (False, date(2026, 2, 1))


def test_check_account_names_what_is_missing_until_nothing_is():
    with running() as url:
        theirs = Controls(url).create_account("stripe")
        key, secret = theirs.credentials["secret_key"], theirs.credentials["webhook_secret"]
        made = setup(
            "--merchant=Shop",
            "--provider=stripe",
            f"--credential=secret_key={key}",
            f"--api-base={theirs.api_base}",
        )
        with pytest.raises(CommandError, match=r"(?s)No webhook secret.*no enabled webhook endpoint"):
            run("check_account", made["account"])

        theirs.configure_webhooks(made["webhook_url"], events=made["webhook_events"])
        setup("--webhook-secret", secret)
        assert "nothing is misconfigured" in run("check_account", made["account"])

    with pytest.raises(CommandError, match="There is no provider account 'acct_typo'"):
        run("check_account", "acct_typo")


def test_check_workers_names_the_lanes_that_nobody_serves():
    lanes.beat("calls")
    run("check_workers", "--lane", "calls")
    with pytest.raises(CommandError, match="served receipts, effects, imports in"):
        run("check_workers")


def test_check_workers_tells_whether_timed_tasks_run_though_every_lane_is_served():
    for lane in Lane.values:
        lanes.beat(lane)
    run("check_workers")
    with pytest.raises(CommandError, match="served upkeep in"):
        run("check_workers", "--lane", "upkeep")
    conditions.note_upkeep()
    run("check_workers", "--lane", "upkeep")
