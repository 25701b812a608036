"""What the console says is written for people, and it refuses settings that would only confuse them."""

import re
from contextlib import suppress

from django.core.exceptions import ValidationError
from django.db.models import BaseConstraint

from core.models import Merchant, ProviderAccount
from payments.events.endpoints import save_endpoint
from payments.models import Endpoint
from tests.fixtures.console import submit, text_of, url
from tests.fixtures.pages import address, every_page, furnish
from tests.fixtures.world import at_once

CLUMSY = re.compile(
    r"Constraint “|\b(Api|Url|Ip)\b|\b\d+ (d|h|min|s)\b|\b[Aa] (opening|adjust|authori|outside|un[kc])\w*|\(s\)"
)
ID_AS_LINK = re.compile(r"<a [^>]*>\s*(?:op|case|pay|apr)_[0-9a-z]{19,27}\s*</a>")


def test_no_page_speaks_in_abbreviations_or_links_a_bare_id(stripe_world, staff):
    ids, client = furnish(stripe_world, staff, "M-1"), staff("administrator")
    adyen, _ = stripe_world.add_account("adyen")
    stripe_world.jump(hours=26)
    addresses = [address(page, ids) for page in every_page() if page.name not in ("export", "import_source")]
    faults = {}
    for each in [*addresses, url("account", adyen.id), url("edit_account", adyen.id)]:
        response = client.get(each)
        if response.status_code == 200 and not response.streaming:
            found = CLUMSY.search(text_of(response)) or ID_AS_LINK.search(response.text)
            faults |= {each: found[0]} if found else {}
    assert faults == {}


def test_each_constraint_that_a_form_can_meet_has_words_of_its_own():
    constraints = [
        each for model in (Merchant, ProviderAccount, Endpoint) for each in model._meta.constraints
    ]
    usual = BaseConstraint.default_violation_error_message
    assert [each.name for each in constraints if each.violation_error_message == usual] == []


def account_form(account, **fields):
    usual = {"name": account.name, "api_base": account.api_base, "rate_limit": 10, "books_from": "2026-01-01"}
    return usual | {"active": "on", "is_default": account.is_default or "", "reason": "Tidying."} | fields


def test_a_refused_setting_says_what_to_do(stripe_world, staff):
    world, client = stripe_world, staff("administrator")
    zero = account_form(world.account, rate_limit=0)
    new = zero | {"name": "Second", "secret_key": "sk_test_second"}
    for refused in (
        submit(client, url("edit_account", world.account.id), **zero),
        submit(client, url("new_account", world.merchant.id, "stripe"), **new),
    ):
        assert "Allow at least one call a second" in text_of(refused)
    again = submit(client, url("new_merchant"), name=world.merchant.name, mode="test", time_zone="UTC")
    assert "Another merchant in the same mode has this name" in text_of(again)


def test_a_second_account_cannot_take_a_name_but_old_namesakes_stay_editable(make_world, staff):
    world, client = make_world("stripe"), staff("administrator")
    assert make_world("stripe", name="Other").account.name == "Stripe"
    new = url("new_account", world.merchant.id, "stripe")
    assert 'value="Stripe 2"' in client.get(new).text
    taken, refusal = account_form(world.account, name="STRIPE "), "already has an account with this name"
    assert refusal in text_of(submit(client, new, secret_key="sk_test_second", **taken))

    second, _ = world.add_account("stripe")
    edit = url("edit_account", second.id)
    assert refusal in text_of(submit(client, edit, **account_form(second, name="stripe")))

    ProviderAccount.objects.update(name="Stripe")
    for name in ("Stripe", "Outlet"):
        assert submit(client, edit, **account_form(second, name=name)).status_code == 302
    assert ProviderAccount.objects.values_list("name", "rate_limit").get(id=second.id) == ("Outlet", 10)


def test_a_second_endpoint_cannot_take_a_url_but_old_twins_stay_editable(stripe_world, staff):
    world, client = stripe_world, staff("administrator")
    new, form = url("new_endpoint", world.merchant.id), {"active": "on", "reason": "A new shop."}
    assert "whsec_" in text_of(submit(client, new, url="https://shop.invalid/", **form))
    for same in ("https://shop.invalid/", "HTTPS://Shop.invalid:443"):
        assert "already has this URL" in text_of(submit(client, new, url=same, **form))
    edit = url("edit_endpoint", world.endpoint.id)
    assert "already has this URL" in text_of(submit(client, edit, url="https://shop.invalid/", **form))

    Endpoint.objects.update(url="https://shop.invalid/")
    assert submit(client, edit, url="https://shop.invalid/", reason="A twin.").status_code == 302
    assert sorted(Endpoint.objects.values_list("active", flat=True)) == [False, True]


def test_two_people_who_add_one_url_at_once_make_one_endpoint(stripe_world):
    def add():
        with suppress(ValidationError):
            save_endpoint(Endpoint(merchant=stripe_world.merchant, url="https://shop.invalid/"), actor="test")

    at_once(*[add] * 4)
    assert Endpoint.objects.filter(url="https://shop.invalid/").count() == 1
