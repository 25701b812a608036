"""Every page is found from the site's own list, so a new one is tried without being named here."""

import re
from unittest.mock import patch

import psycopg
import pytest
from django.contrib.auth.models import Group, Permission, User
from django.db import connection
from django.test import Client

from console import access, tallies
from console.access import ROLES, Can
from console.pages import PAGES
from console.site import site
from core import approvals, recent
from core.models import ApiKey, Approval, AuditEntry, Case
from ledger.models import Journal
from payments.models import Effect, Event, Operation
from tests.fixtures.console import confirm, hidden_fields, make_user, submit, text_of, url
from webhooks.models import Receipt

HOSTILE = "<img src=x onerror=alert(1)>'\"{{7*7}}"
LOGIN_PAGES = {"login", "second_factor", "logout", "password_change", "password_change_done"}

# Written out, so that a slip in a page's own declaration shows. The administrator may do everything.
ALSO_MAY = {
    "capture cancel resend_delivery payload pause_lane resume_lane pause_account resume_account check_account": {
        "operator"
    },
    "refund": {"support", "operator", "finance"},
    "new_merchant edit_merchant edit_policy new_key revoke_key new_account edit_account rotate_webhook_secret"
    " new_endpoint edit_endpoint rotate_endpoint_secret new_member edit_member reset_two_factor": set(),
    "merchants merchant staff": set(),
    "balances journals journal": {"operator", "finance", "auditor"},
    "audit_log": {"auditor"},
}
EXPECTED = {name: {*roles, "administrator"} for names, roles in ALSO_MAY.items() for name in names.split()}


def furnish(world, staff, text):
    """One of everything, with `text` wherever people can write. Returns a value for each URL parameter."""
    order = world.paid(order=text, metadata={text[:40]: text}, customer_email="ana@example.com")
    approvals.set_policy(
        world.merchant.id, required=True, refund_limits={"EUR": 0}, actor="test", reason=text
    )
    confirm(staff("support"), url("refund", order.id), amount="1.00", reason=text)
    world.deliver([world.sandbox.sign_webhook({"id": text, "type": text, "data": {"object": {"id": text}}})])
    type(world.account).objects.filter(id=world.account.id).update(name=text)
    ApiKey.objects.filter(merchant=world.merchant).update(name=text)
    merchant = world.merchant
    case = Case.objects.get(merchant=merchant)
    return {
        "payment_id": order.id,
        "operation_id": Operation.objects.filter(merchant=merchant).first().id,
        "event_id": Event.objects.filter(merchant=merchant).first().id,
        "effect_id": Effect.objects.filter(event__merchant=merchant).first().id,
        "receipt_id": Receipt.objects.get(id=case.subject).id,
        "journal_id": Journal.objects.get(merchant=merchant).id,
        "case_id": case.id,
        "approval_id": Approval.objects.get(merchant=merchant).id,
        "merchant_id": merchant.id,
        "account_id": world.account.id,
        "endpoint_id": world.endpoint.id,
        "key_id": ApiKey.objects.filter(merchant=merchant).first().id,
        "user_id": make_user("support", merchants=[merchant]).pk,
    }


def every_page():
    assert {pattern.name for pattern in site.get_urls()} == {*PAGES, *LOGIN_PAGES}
    return list(PAGES.values())


def parameters(page):
    return re.findall(r"<(?:\w+:)?(\w+)>", page.route)


def address(page, ids):
    known = {"lane": "imports", "provider": "stripe", **ids}
    return url(page.name, *[known.get(name, 1) for name in parameters(page)])


def rows_written():
    """Every table that an action could change, as it stands."""
    tables = [name for name in connection.introspection.table_names() if name != "django_session"]
    with connection.cursor() as cursor:
        cursor.execute(" UNION ALL ".join(f"SELECT '{name}', t::text FROM {name} t" for name in tables))
        return set(cursor.fetchall())


def test_every_role_against_every_page_and_action(stripe_world, staff):
    ids = furnish(stripe_world, staff, "M-1")
    assert set(EXPECTED) <= {page.name for page in every_page()}
    given = {"reason": "Trying.", "amount": "1.00", "once": "0" * 32, "note": "Trying.", "text": "Trying."}
    for role in [None, *ROLES]:
        client = staff(role) if role else staff()
        before, allowed = rows_written(), []
        for page in every_page():
            declared = not page.needs or bool(set(page.needs) & set(ROLES.get(role, ())))
            if page.name in EXPECTED:
                assert declared == (role in EXPECTED[page.name]), (role, page.name)
            if declared:
                allowed.append(page)
            else:
                assert client.post(address(page, ids), given).status_code == 403, (role, page.name)
        assert rows_written() == before, role
        actions = {page.name for page in allowed if page.takes_post}
        if role in (None, "auditor"):
            assert actions == {"recovery_codes"}
        for name in actions & set(EXPECTED):
            assert client.post(address(PAGES[name], ids)).status_code == 200, (role, name)


def test_nothing_is_served_before_both_factors(db):
    half_way = Client()
    half_way.force_login(make_user("administrator"), "django.contrib.auth.backends.ModelBackend")
    for client in (Client(), half_way):
        for page in every_page():
            for response in (client.get(address(page, {})), client.post(address(page, {}))):
                assert response.status_code == 302 and response.url.startswith(url("login")), page.name


def test_a_post_needs_its_csrf_token_and_a_page_takes_none(staff):
    client = staff("administrator")
    assert client.post(url("payments")).status_code == 405
    client.handler.enforce_csrf_checks = True
    assert client.post(url("pause_lane", "calls"), {"reason": "Trying."}).status_code == 403
    assert submit(client, url("pause_lane", "calls"), reason="Trying.").status_code == 302


def test_another_merchants_things_do_not_exist_for_limited_staff(make_world, staff):
    ours, theirs = make_world("stripe"), make_world("stripe", name="Foreign shop")
    our_ids, their_ids = furnish(ours, staff, "M-1"), furnish(theirs, staff, "Foreign text")
    client = staff("administrator", merchants=[ours.merchant])
    secrets = ["Foreign", *(value for value in their_ids.values() if isinstance(value, str))]
    before = rows_written()
    for page in every_page():
        if set(parameters(page)) & set(their_ids):
            for send in (client.get, client.post) if page.takes_post else (client.get,):
                assert send(address(page, their_ids), {"reason": "Trying."}).status_code in (403, 404), (
                    page.name
                )
        for query in ({}, {"merchant": theirs.merchant.id}):
            response = client.get(address(page, our_ids), query)
            assert (response.status_code == 403) >= page.installation_wide and response.status_code < 500
            # A refused filter is echoed, and that is the user's own text.
            shown = response.text.replace(query.get("merchant", "\0"), "")
            assert not [each for each in secrets if each in shown], page.name
    for wanted in [
        *secrets,
        "Foreign text",
        Operation.objects.get(id=their_ids["operation_id"]).provider_reference,
    ]:
        assert "Nothing matches" in text_of(client.get(url("search"), {"q": wanted}))
    assert client.get(url("search"), {"q": "ana@example.com"}).url == url("payment", our_ids["payment_id"])
    assert rows_written() == before


def test_hostile_text_stays_text_on_every_page(make_world, staff):
    world = make_world("stripe", name=HOSTILE)
    ids, client = furnish(world, staff, HOSTILE), staff("administrator")
    responses = {
        page.name: client.get(address(page, ids), {"q": HOSTILE, "actor": ""}) for page in every_page()
    }
    responses["payload shown"] = submit(client, url("payload", ids["receipt_id"]), reason=HOSTILE)
    responses["preview"] = submit(client, url("refund", ids["payment_id"]), amount="1", reason=HOSTILE)
    responses["message"] = client.post(
        url("refund", ids["payment_id"]), hidden_fields(responses["preview"]), follow=True
    )
    for name, response in responses.items():
        assert response.status_code < 500 and "<img src=x" not in response.text, name
        assert "script-src 'self' 'unsafe-eval';" in response["Content-Security-Policy"]
    for name in ("payment", "payments", "receipts", "merchant", "audit_log", "payload shown", "preview"):
        assert "&lt;img src=x" in responses[name].text, name


@pytest.mark.parametrize("junk", ["\0", "ñ" * 3000, "9999-12-31", "0001-01-01", "-1"])
def test_junk_in_a_filter_is_no_server_error(staff, junk):
    client = staff("administrator")
    query = dict.fromkeys(("q", "after", "until", "as_of", "status", "currency", "subject"), junk)
    for name in ("index", "search", "payments", "receipts", "journals", "balances", "audit_log"):
        assert client.get(url(name), query).status_code in (200, 400, 404), name


def test_the_number_of_queries_does_not_grow_with_the_data(stripe_world, staff):
    world, client = stripe_world, staff("administrator")
    ids = furnish(world, staff, "M-1")
    world.paid(customer_email="ana@example.com")

    def counts():
        world.jump(minutes=2)
        tallies.catch_up()
        found = {}
        for page in every_page():
            if not page.takes_post:
                with patch.object(
                    psycopg.Cursor, "execute", autospec=True, side_effect=psycopg.Cursor.execute
                ) as run:
                    recent.forget()
                    client.get(address(page, ids), {"q": "ana@example.com"} if page.name == "search" else {})
                found[page.name] = run.call_count
        return found

    few = counts()
    for number in range(3):
        world.paid(customer_email="ana@example.com")
        world.api.post(f"/v1/payments/{ids['payment_id']}/refunds", {"amount": 100})
        world.deliver(
            [world.sandbox.sign_webhook({"id": f"evt_{number}", "type": "new.type", "data": {"object": {}}})]
        )
        world.add_account("stripe")
        make_user("finance", can=[Can.REPAIR], merchants=[world.merchant])
    world.settle()
    grown = {name: count - few[name] for name, count in counts().items() if count != few[name]}
    # These two ask twice about each provider account, of which three were added.
    assert grown.items() <= {("imports", 6), ("month_end", 6)}


def test_migrate_puts_the_ready_made_roles_right(db):
    support = Group.objects.get(name="support")
    support.permissions.set(Permission.objects.filter(codename="configure"))
    access.keep_roles()
    assert sorted(each.codename for each in support.permissions.all()) == ["refund", "view_payments"]


def test_a_limited_administrator_cannot_widen_anyones_reach(make_world, staff):
    ours, theirs = make_world("stripe").merchant, make_world("stripe", name="Other").merchant
    client = staff("administrator", merchants=[ours])
    new = {"username": "eva", "new_password": "plenty long enough", "roles": "support", "reason": "Hired."}
    for merchants in (["all"], [theirs.id], [ours.id, theirs.id], []):
        assert client.post(url("new_member"), new | {"merchants": merchants}).status_code == 200
    assert not User.objects.filter(username="eva").exists()

    assert client.post(url("new_member"), new | {"merchants": ours.id, "is_active": "on"}).status_code == 302
    eva = User.objects.get(username="eva")
    assert access.reach(eva) == [ours.id] and eva.has_perm(Can.REFUND.value) and eva.is_staff
    assert AuditEntry.objects.get(action="staff.create").detail["merchants"] == [ours.id]

    wider = [make_user("support"), make_user("support", merchants=[ours, theirs])]
    for name in ("edit_member", "reset_two_factor"):
        assert client.post(url(name, client.user.pk), new).status_code == 403
        assert [client.post(url(name, each.pk), new).status_code for each in wider] == [404, 404]
    assert client.post(url("new_merchant")).status_code == 403
    assert client.post(url("pause_lane", "calls"), {"reason": "Trying."}).status_code == 403


def test_nobody_gives_or_takes_over_permissions_that_they_lack(staff):
    client = staff(can=[Can.CONFIGURE])
    new = {"username": "eva", "new_password": "plenty long enough", "merchants": "all", "reason": "Hired."}
    for more in ({"roles": "support"}, {"extras": Can.REFUND.value}):
        assert "only permissions that you have" in text_of(client.post(url("new_member"), new | more))
    dormant = make_user("finance")
    User.objects.filter(pk=dormant.pk).update(is_active=False)
    assert client.post(url("edit_member", dormant.pk), new).status_code == 403
