from base64 import b32decode

import pytest
from django.core.exceptions import ValidationError
from django.core.management import call_command
from django.test import Client
from django_otp.oath import totp
from django_otp.plugins.otp_totp.models import default_key

from console.login import two_factor
from core.models import AuditEntry
from tests.fixtures.console import PASSWORD, make_user, text_of, url


@pytest.fixture
def ana(db, clock):
    user, key = make_user("operator", name="ana"), default_key()
    user.code = lambda: f"{totp(bytes.fromhex(key)):06}"
    _, user.recovery_codes = two_factor.enrol(user, key, user.code())
    clock.shift(60)
    return user


def with_password(name="ana", password=PASSWORD, forwarded=""):
    client = Client(headers={"X-Forwarded-For": forwarded})
    client.answer = client.post(url("login"), {"username": name, "password": password}, follow=True)
    return client


def gets_in(code, client=None):
    client = client or with_password()
    client.post(url("second_factor"), {"code": code})
    return client.get(url("payments")).status_code == 200


def test_a_password_leads_to_the_code_and_each_code_works_once(ana, clock):
    assert "authenticator app, or a recovery code" in text_of(with_password().answer)
    for code in (ana.code(), ana.recovery_codes[0].upper()):
        assert gets_in(code) and not gets_in(code)
    assert AuditEntry.objects.filter(action="two_factor.recover").count() == 1


def test_guessing_codes_is_slowed(ana, clock):
    client = with_password()
    for _ in range(8):
        assert not gets_in("000000", client)
        clock.shift(70)
    assert "Too many wrong codes" in text_of(client.post(url("second_factor"), {"code": ana.code()}))
    clock.shift(70)
    assert gets_in(ana.code(), client)


def test_the_login_leads_on_only_within_the_site(ana):
    answer = with_password().post(f"{url('second_factor')}?next=//shop.example", {"code": ana.code()})
    assert answer.url == url("index")


def test_each_session_is_offered_its_own_key_and_only_one_enrols(db):
    make_user("support", name="ana")
    first, second = with_password(), with_password()
    codes = [f"{totp(b32decode(each.answer.context['key'].replace(' ', ''))):06}" for each in (first, second)]
    assert first.answer.context["key"] != second.answer.context["key"]
    assert not gets_in("12345", first) and not gets_in(codes[1], first)
    assert gets_in(codes[0], first) and not gets_in(codes[1], second)


def test_an_enrolment_that_lost_the_race_adds_no_second_device(ana):
    key = default_key()
    with pytest.raises(ValidationError, match="already enrolled"):
        two_factor.enrol(ana, key, f"{totp(bytes.fromhex(key)):06}")


def test_a_session_key_that_was_seen_before_the_code_is_worthless_after_it(ana):
    client, onlooker = with_password(), Client()
    onlooker.cookies["sessionid"] = client.session.session_key
    assert gets_in(ana.code(), client) and onlooker.get(url("payments")).status_code == 302


def test_a_reset_ends_the_lost_device_its_codes_and_its_sessions(ana):
    on_lost_phone = with_password()
    assert gets_in(ana.code(), on_lost_phone)
    call_command("reset_two_factor", "ana", reason="She lost her phone.")
    assert on_lost_phone.get(url("second_factor"), follow=True).request["PATH_INFO"] == url("login")
    assert "Set up two-factor login" in text_of(with_password().answer)
    assert not gets_in(ana.recovery_codes[0])
    assert AuditEntry.objects.get(action="two_factor.reset").reason == "She lost her phone."


def test_new_recovery_codes_end_the_old_ones(ana, clock):
    client = with_password()
    assert gets_in(ana.recovery_codes[0], client)
    assert "codes" not in client.post(url("recovery_codes"), {"code": "000000"}).context
    clock.shift(60)
    [new, *_] = client.post(url("recovery_codes"), {"code": ana.code()}).context["codes"]
    assert gets_in(new) and not gets_in(ana.recovery_codes[1])


def test_wrong_passwords_lock_out_one_name_at_one_address_for_a_while(ana, clock, settings):
    settings.PROXIES = 1
    make_user("support", name="eva")
    for number in range(5):
        with_password(password="wrong", forwarded=f"192.0.2.{number}, 203.0.113.9")
    locked = with_password(forwarded="192.0.2.77, 203.0.113.9").answer
    assert locked.status_code == 429 and "15 min" in locked.text
    for client in (with_password(forwarded="198.51.100.1"), with_password("eva", forwarded="203.0.113.9")):
        assert client.answer.request["PATH_INFO"] == url("second_factor")
    clock.shift(16 * 60)
    assert with_password(forwarded="203.0.113.9").answer.status_code == 200


def test_the_demo_needs_only_the_password(ana, settings):
    settings.DEMO = True
    assert "Oldest unprocessed" in text_of(with_password().answer)
