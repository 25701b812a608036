"""What a buyer reads follows the payment's `locale`."""

import gettext
import re

import pytest
from django.conf import settings
from django.core import mail

from core.merchants.profile import save_merchant
from payments.languages import TRANSLATED
from tests.fixtures.buyer import link_of, visit, words


@pytest.mark.parametrize("language", TRANSLATED[1:])
def test_every_text_is_translated_and_compiled(language):
    """`make messages` brings both files up to date."""
    [folder] = settings.LOCALE_PATHS
    source = (folder / language / "LC_MESSAGES" / "django.po").read_text(encoding="utf-8")
    texts = dict(re.findall(r'^msgid "(.+)"\nmsgstr "(.*)"$', source, re.MULTILINE))
    compiled = gettext.translation("django", folder, [language])
    assert len(texts) > 50
    assert {text: compiled.gettext(text) for text in texts} == texts


def test_the_page_has_the_language_and_the_formats_of_its_locale(stripe_world):
    for locale, lang, expected in (
        (None, "en", "Amount to pay 1,234.50 EUR"),
        ("es", "es", "Importe a pagar 1 234,50 EUR"),
        ("es-MX", "es-MX", "Importe a pagar 1,234.50 EUR"),
        ("fr-LU", "fr", "Montant à payer 1 234,50 EUR"),
        ("de", "de", "Zu zahlender Betrag 1.234,50 EUR"),
        ("pt-BR", "pt-BR", "Valor a pagar 1.234,50 EUR"),
        ("ja", "en", "Amount to pay 1,234.50 EUR"),
    ):
        shown = visit(link_of(stripe_world.checkout(123_450, locale=locale)))
        assert f'<html lang="{lang}">' in shown.text
        assert expected in words(shown)


def test_the_browsers_language_counts_only_if_the_payment_has_none(stripe_world):
    french = {"Accept-Language": "ja, fr;q=0.8"}
    assert "Montant" in words(visit(link_of(stripe_world.checkout()), headers=french))
    assert "Betrag" in words(visit(link_of(stripe_world.checkout(locale="de")), headers=french))


def test_a_decline_is_in_the_buyers_language_wherever_it_is_shown(stripe_world):
    world = stripe_world
    order = world.create("pm_card_visa_chargeDeclined", locale="es")
    english = world.create("pm_card_visa_chargeDeclined")
    world.catch_up()
    [operation] = order["operations"]
    [event] = [each for each in world.api.read("/v1/events")["data"] if each["payment"]["id"] == order.id]
    shown = [order, operation, event["payment"], event["operation"]]
    shown += [world.api.read(f"{order.path}/status"), world.api.read(f"/v1/operations/{operation['id']}")]
    assert {each["failure"]["buyer_message"] for each in shown} == {
        "Su tarjeta ha sido rechazada. Use otro método de pago."
    }
    assert english["failure"]["buyer_message"].startswith("Your card was declined")


def test_a_receipt_and_a_refund_notice_name_the_method_in_the_buyers_language(world):
    world.merchant.sends_mail = True
    save_merchant(world.merchant, actor="test")
    order = world.checkout(123_450, locale="de", customer_email="ana@example.com")
    order.pay_on(order.open_page())
    world.catch_up()
    order.refund(amount=50)
    world.catch_up()
    receipt, refund = mail.outbox
    assert (receipt.subject, refund.subject) == ("Ihr Beleg von Tienda", "Ihre Erstattung von Tienda")
    assert ("1.234,50 EUR" in receipt.body, "0,50 EUR" in refund.body) == (True, True)
    for each in mail.outbox:
        assert re.search(r"Zahlungsart: (Karte|PayPal).*\nDatum: \d+\. \w+ \d{4}\n", each.body)
