"""What each adapter sends and reports when a payment method is saved, charged and removed."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from payments.providers.base import BadSignature, Unsupported
from payments.providers.facts import FactOutcome, FailureCode, TokenState
from payments.providers.requests import SetupResult
from payments.providers.transport import ProviderError, ProviderHttp
from tests.fixtures.paypal import CHALLENGED
from tests.providers.saving_caller import CHALLENGED_ON_SETUP, CUSTOMER, Provider, enter
from tests.specs import load_spec, paypal_spec, stripe_spec


@pytest.fixture(params=["stripe", "adyen", "paypal"])
def provider(request, sandbox_controls):
    return Provider(request.param, sandbox_controls)


def at(*names):
    return pytest.mark.parametrize("provider", names, indirect=True)


MARKS = {
    "stripe": [{"setup_future_usage": "off_session"}, {}, {"off_session": "true"}],
    "adyen": [
        ("Ecommerce", "UnscheduledCardOnFile"),
        ("ContAuth", "CardOnFile"),
        ("ContAuth", "UnscheduledCardOnFile"),
    ],
    "paypal": [
        ("CUSTOMER", "UNSCHEDULED", "FIRST"),
        ("CUSTOMER", "ONE_TIME", "SUBSEQUENT"),
        ("MERCHANT", "UNSCHEDULED", "SUBSEQUENT"),
    ],
}


def test_each_charge_says_whether_it_is_the_first_and_whether_the_buyer_is_present(provider):
    saved = provider.save()
    marks = [provider.marks()]
    assert (saved.card_brand, saved.card_last4, saved.exp_month, saved.exp_year) == ("visa", "4242", 12, 2034)
    for off_session in (False, True):
        charged = provider.charge(saved, off_session=off_session)
        assert (charged.outcome, charged.saved) == (FactOutcome.SUCCEEDED, None)
        marks.append(provider.marks())
    assert marks == MARKS[provider.name]


def test_a_shop_can_say_that_the_buyer_is_absent_when_it_charges_a_token_of_its_own(provider):
    options = {
        "stripe": {"off_session": True},
        "adyen": {"recurring_processing_model": "UnscheduledCardOnFile"},
        "paypal": {"payment_type": "UNSCHEDULED"},
    }[provider.name]
    charged = provider.send(payment_method=CHALLENGED, provider_options=options)
    assert (charged.code, provider.marks()) == (FailureCode.AUTHENTICATION_REQUIRED, MARKS[provider.name][2])
    assert provider.adapter.is_off_session({"provider_options": options})


def test_a_declined_card_is_not_saved(provider):
    assert provider.save("pm_card_visa_chargeDeclined") is None
    assert (provider.heard(), provider.sandbox.stored_methods()) == ([], [])


def test_a_lost_response_is_resent_with_the_same_body_and_saves_one_method(provider):
    request = provider.request(payment_method="pm_sandbox_lost_response", save=True)
    with pytest.raises(ProviderError):
        provider.ask("send", request)
    [fact] = provider.ask("send", request)
    first, again = provider.sandbox.requests("authorize")
    [stored] = provider.sandbox.stored_methods()
    assert first["body"] == again["body"]
    assert {fact.saved.token, *(each.token for each in provider.heard())} == {stored["id"]}


def test_a_method_saved_on_a_page_is_reported_with_its_customer_and_needs_no_buyer_later(provider):
    heard = provider.save_on_page(CHALLENGED_ON_SETUP)
    assert len({each.token for each in heard}) == 1
    assert CUSTOMER in {each.customer_reference for each in heard}
    assert provider.charge(heard[0], off_session=True).outcome is FactOutcome.SUCCEEDED
    assert provider.charge(heard[0]).outcome is FactOutcome.ACTION_REQUIRED


@pytest.mark.parametrize("saved_by", ["token", "page"])
def test_an_absent_buyer_is_never_challenged_and_entering_the_card_again_mends_it(provider, saved_by):
    story = "pm_sandbox_renewal_challenged"
    saved = provider.save(story) if saved_by == "token" else provider.save_on_page(story)[0]
    provider.heard()
    refused = provider.charge(saved, off_session=True)
    assert (refused.outcome, refused.code) == (FactOutcome.FAILED, FailureCode.AUTHENTICATION_REQUIRED)
    assert {fact.code for parsed in provider.webhooks() for fact in parsed.facts} <= {refused.code}
    renewed = provider.save_on_page(story, provider_customer=saved.provider_customer)[0]
    assert provider.charge(renewed, off_session=True).outcome is FactOutcome.SUCCEEDED


@at("stripe")
def test_the_sandbox_changes_what_the_issuer_says_about_a_stored_card(provider):
    saved = provider.save()
    provider.sandbox.require_authentication(saved.token)
    assert provider.charge(saved, off_session=True).code is FailureCode.AUTHENTICATION_REQUIRED
    provider.sandbox.finish_challenge(provider.charge(saved).attempt_reference)
    assert provider.charge(saved, off_session=True).outcome is FactOutcome.SUCCEEDED
    provider.sandbox.set_stored_story(saved.token, "pm_card_visa_chargeDeclined")
    assert provider.charge(saved, off_session=True).code is FailureCode.CARD_DECLINED


def test_a_setup_saves_a_method_and_reports_no_payment(provider):
    request, url = provider.open_setup()
    assert enter(url, "pm_card_visa_chargeDeclined") == 200
    assert provider.ask("finish_setup", request) == SetupResult()
    assert enter(url, CHALLENGED_ON_SETUP) == 303
    results = [provider.ask("finish_setup", request).saved for _ in range(2)]
    webhooks = list(provider.webhooks())
    heard = [token for parsed in webhooks for token in parsed.tokens]
    [stored] = provider.sandbox.stored_methods()
    assert {each.token for each in (*results, *heard) if each} == {stored["id"]}
    assert CUSTOMER in {each.customer_reference for each in heard}
    assert all(
        (parsed.tokens or parsed.irrelevant or parsed.setup_decline) and not parsed.facts
        for parsed in webhooks
    )
    assert provider.sandbox.books() == []
    assert provider.charge(heard[0], off_session=True).outcome is FactOutcome.SUCCEEDED


@at("stripe", "paypal")
def test_a_setup_that_nobody_finishes_closes(provider):
    request, url = provider.open_setup()
    provider.sandbox.advance_clock(timedelta(days=3).total_seconds())
    assert (provider.ask("finish_setup", request), enter(url)) == (SetupResult(closed=True), 410)
    assert all(parsed.irrelevant for parsed in provider.webhooks())


def test_a_removal_can_be_repeated_and_ends_all_charges(provider):
    saved = provider.save()
    provider.heard()
    provider.sandbox.add_fault("400", "remove")
    with pytest.raises(ProviderError):
        provider.remove(saved)
    for _ in range(2):
        provider.remove(saved)
    assert [(each.state, each.token) for each in provider.heard()] == [(TokenState.REMOVED, saved.token)]
    assert provider.charge(saved).outcome is FactOutcome.FAILED


@at("stripe", "adyen")
def test_a_card_that_the_issuer_replaces_is_reported(provider):
    saved = provider.save()
    provider.heard()
    provider.sandbox.update_stored_method(saved.token, last4="1881", exp_month=3, exp_year=2038)
    [card] = provider.heard()
    assert (card.state, card.token) == (TokenState.UPDATED, saved.token)
    assert (card.card_last4, card.exp_month, card.exp_year) == ("1881", 3, 2038)


@at("stripe", "adyen")
def test_a_token_is_refused_for_another_customer(provider):
    stolen = replace(provider.save(), provider_customer="cus_other")
    assert provider.charge(stolen).code is FailureCode.INVALID_PAYMENT_METHOD


@pytest.mark.parametrize(
    ("provider", "control"),
    [("adyen", "hide_recurring_details"), ("paypal", "vault_later")],
    indirect=["provider"],
)
def test_a_token_that_only_its_own_webhook_names_finds_its_customer(provider, control):
    provider.sandbox.control(control)
    [saved] = provider.save_on_page()
    assert (saved.state, saved.customer_reference) == (TokenState.SAVED, CUSTOMER)
    assert provider.charge(saved, off_session=True).outcome is FactOutcome.SUCCEEDED


@at("stripe")
def test_an_error_that_stripe_keeps_under_the_customers_key_does_not_block_the_payment(provider):
    request = provider.request(payment_method="pm_card_visa", save=True)
    provider.sandbox.add_fault("500", "customer")
    with pytest.raises(ProviderError):
        provider.ask("send", request)
    assert provider.ask("send", request)[0].saved


@at("stripe")
def test_an_intent_that_was_prepared_during_an_outage_still_saves_and_charges(provider):
    def prepared(**params):
        request = provider.request(**params)
        intent = provider.ask("prepare", request)
        return provider.ask("send", request._replace(prepared=True, attempt_reference=intent))[0]

    saved = prepared(payment_method="pm_sandbox_renewal_challenged", save=True).saved
    refused = prepared(
        payment_method=saved.token, provider_customer=saved.provider_customer, off_session=True
    )
    assert refused.code is FailureCode.AUTHENTICATION_REQUIRED


@at("stripe")
def test_a_page_replaces_a_customer_that_stripe_no_longer_has(provider):
    saved = provider.save_on_page(provider_customer="cus_deleted")[0]
    assert saved.provider_customer != "cus_deleted"
    assert provider.charge(saved, off_session=True).outcome is FactOutcome.SUCCEEDED


@at("stripe")
def test_stripes_history_has_setups_and_removals(provider):
    provider.open_setup()
    enter(provider.open_setup()[1])
    provider.remove(removed := provider.save())
    since = datetime.now(UTC) - timedelta(hours=1)
    sessions, cursor = provider.ask("list_history", since, "")
    events, _ = provider.ask("list_history", since, cursor)
    gone, set_up = (token for item in events for token in item.tokens)
    assert (sessions, gone.state, gone.token) == ([], TokenState.REMOVED, removed.token)
    assert (set_up.customer, set_up.card_last4) == ("42", "4242")
    assert [fact.saved.customer for item in events for fact in item.facts] == ["42"]


@at("adyen")
def test_adyens_page_never_shows_the_cards_of_the_shopper_that_customers_share(provider):
    shared = provider.save().provider_customer
    provider.heard()
    assert {each.provider_customer for each in provider.save_on_page(provider_customer=shared)} == {CUSTOMER}


@at("adyen")
def test_adyens_token_webhook_needs_its_signature_and_this_merchant_account(provider):
    provider.save()
    [delivery] = [each for each in provider.sandbox.take_webhooks() if each.type == "recurring.token.created"]
    unsigned = {name: value for name, value in delivery.headers.items() if name != "HmacSignature"}
    for wrong in (replace(delivery, body=delivery.body + b" "), replace(delivery, headers=unsigned)):
        with pytest.raises(BadSignature, match="HmacSignature"):
            provider.verify(wrong)
    other = replace(provider.account, options={"merchant_account": "Other"})
    assert provider.adapter.read(other, delivery.body).irrelevant


@at("paypal")
def test_a_paypal_token_is_removed_only_if_paypals_own_copy_of_the_event_says_so(provider):
    provider.save()
    [created] = [each.json() for each in provider.sandbox.take_webhooks() if each.type.startswith("VAULT")]
    forged = json.dumps(created | {"event_type": "VAULT.PAYMENT-TOKEN.DELETED"}).encode()
    assert [each.state for each in provider.ask("confirm", forged).tokens] == [TokenState.SAVED]


@pytest.mark.parametrize(
    ("provider", "options", "field"),
    [
        ("stripe", {"off_session": True}, "provider_options.off_session"),
        ("paypal", {"token_type": "vault_id"}, "save_payment_method"),
    ],
    indirect=["provider"],
)
def test_what_cannot_be_saved_is_refused_up_front(provider, options, field):
    with pytest.raises(Unsupported) as refusal:
        provider.save(provider_options=options)
    assert refusal.value.field == field


def test_requests_replies_and_webhooks_follow_the_spec(provider, monkeypatch):
    spec_for = {
        "stripe": lambda url: stripe_spec(),
        "adyen": lambda url: load_spec("adyen/CheckoutService-v72.json.gz"),
        "paypal": paypal_spec,
    }[provider.name]
    real, checked = ProviderHttp.request, []
    spec_for("/v3/vault")

    async def recorded(http, method, url, headers, body=None, **options):
        checked.append((method, url, body, reply := await real(http, method, url, headers, body, **options)))
        return reply

    monkeypatch.setattr(ProviderHttp, "request", recorded)
    request, url = provider.open_setup()
    enter(url)
    provider.ask("finish_setup", request)
    for saved in (provider.save_on_page()[0], provider.save("pm_sandbox_renewal_challenged")):
        provider.charge(saved, off_session=True)
        provider.sandbox.update_stored_method(saved.token, last4="1881", exp_month=3, exp_year=2038)
        provider.heard()
        provider.remove(saved)
    provider.heard()

    for method, url, body, reply in checked:
        if "/oauth2/" not in url and "/certs/" not in url:
            spec_for(url).check_request(method, url, body)
            spec_for(url).check_reply(method, url, reply.status, reply.body)
    for delivery in provider.deliveries:
        if provider.name == "stripe":
            thing = delivery.json()["data"]["object"]
            stripe_spec().check_schema(thing["object"], thing)
        elif delivery.type.startswith("recurring."):
            load_spec("adyen/TokenizationNotification-v1.json").check_request(
                "POST", delivery.type, delivery.body
            )
        elif delivery.type.startswith("VAULT."):
            spec_for("/v3/vault").check_schema("payment_token_response", delivery.json()["resource"])
