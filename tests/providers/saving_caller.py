"""Saves, charges and removes payment methods through one adapter, with no service around it."""

import json
import secrets
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl

import urllib3

from payments.providers import get_adapter
from payments.providers.facts import About
from payments.providers.requests import HostedPage, ProviderRequest, SetupRequest, StoredToken
from tests.fixtures.paypal import account_at, ask

CUSTOMER = f"cr_{'1' * 28}"
CHALLENGED_ON_SETUP = "pm_card_authenticationRequiredOnSetup"
BACK = "https://shop.example/back"


class Provider:
    """An adapter and its sandbox account, with nothing of the core between them."""

    def __init__(self, name, controls):
        self.name, self.adapter, self.sandbox = name, get_adapter(name), controls.create_account(name)
        given = self.sandbox.credentials
        options = {option: given[option] for option in self.adapter.options if option in given}
        self.account = account_at(self.sandbox, options=options)
        self.sandbox.hold_webhooks()
        self.deliveries = []

    def ask(self, method, *arguments):
        return ask(getattr(self.adapter, method), self.account, *arguments)

    def request(self, page=None, **params):
        key = f"op_{secrets.token_hex(14)[1:]}"
        tag, now = f"cuadre-00000000-{key}", datetime.now(UTC)
        params = {"customer_reference": CUSTOMER, **params}
        if not page:
            params = {"payment_method_type": "card", "return_url": BACK, **params}
            self.adapter.check_attempt(self.account, params)
        known = {"page": page, "order": "M-1", "customer": "42", "customer_email": "buyer@example.com"}
        return ProviderRequest(About.AUTHORIZE, key, tag, tag, 7200, "EUR", False, params, now, **known)

    def send(self, **params):
        return self.ask("send", self.request(**params))[0]

    def save(self, token="pm_card_visa", **params):
        return self.send(payment_method=token, save=True, **params).saved

    def charge(self, saved, **params):
        stored = {"payment_method": saved.token, "provider_customer": saved.provider_customer}
        return self.send(saved_method="ours", payment_method_type=saved.method, **stored, **params)

    def save_on_page(self, token="pm_card_visa", **params):
        request = self.request(page(), save=True, **params)
        [opened] = self.ask("send", request)
        enter(opened.next_action["url"], token)
        if self.name == "paypal":
            approved = {"about": About.AUTHENTICATE, "attempt_reference": opened.attempt_reference}
            self.ask("send", request._replace(**approved))
        return self.heard()

    def open_setup(self):
        key = f"set_{secrets.token_hex(14)[1:]}"
        request = SetupRequest(key, f"cuadre-00000000-{key}", CUSTOMER, "", "42", "es", "EUR", page())
        opened = self.ask("open_setup", request)
        return request._replace(page=page()._replace(reference=opened.reference)), opened.url

    def remove(self, saved):
        self.ask("remove_token", StoredToken(saved.token, CUSTOMER, saved.provider_customer, is_last=True))

    def verify(self, delivery):
        headers = urllib3.HTTPHeaderDict(delivery.headers)
        return self.adapter.verify(self.account, headers, delivery.body, datetime.now(UTC))

    def webhooks(self):
        for delivery in self.sandbox.take_webhooks():
            self.deliveries.append(delivery)
            for event in self.verify(delivery):
                parsed = self.adapter.read(self.account, event.body)
                yield self.ask("confirm", event.body) if parsed.unconfirmed else parsed

    def heard(self):
        """All that the waiting webhooks say about tokens."""
        return [
            token
            for parsed in self.webhooks()
            for token in (*parsed.tokens, *(fact.saved for fact in parsed.facts if fact.saved))
        ]

    def marks(self):
        """What the last authorization told the card schemes."""
        body = self.sandbox.requests("authorize")[-1]["body"]
        if self.name == "stripe":
            return {name: value for name, value in parse_qsl(body) if "off_session" in name + value}
        sent = json.loads(body)
        if self.name == "adyen":
            return sent["shopperInteraction"], sent["recurringProcessingModel"]
        [source] = sent["payment_source"].values()
        return tuple(source["stored_credential"].values())


def page():
    return HostedPage(["card"], BACK, BACK, datetime.now(UTC) + timedelta(hours=1))


def enter(url, token="pm_card_visa"):
    reply = urllib3.request("POST", url, fields={"token": token}, redirect=False)
    if token == CHALLENGED_ON_SETUP:
        reply = urllib3.request("POST", reply.headers["Location"], fields={"result": "pass"}, redirect=False)
    return reply.status
