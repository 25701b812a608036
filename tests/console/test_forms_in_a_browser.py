"""A form that says "saved" has saved what its user meant, in Chromium."""

from django.contrib.auth.models import User
from playwright.sync_api import expect

from console.common import access
from core.models import Approval, ProviderAccount
from payments import accounts
from tests.fixtures.cases import short_capture
from tests.fixtures.console import make_user, url


def save(page, reason="Agreed."):
    page.get_by_label("Reason").fill(reason)
    page.get_by_role("button", name="Save").click()


def test_a_password_typed_beside_a_mistake_is_asked_for_again(staff, browse):
    member, page = make_user("support"), browse(staff("administrator"))
    page.goto(url("edit_member", member.pk))
    page.get_by_label("Password").fill("a brand new password")
    page.get_by_label("Email address").fill("eva@nowhere")
    save(page)
    page.get_by_label("Email address").fill("eva@example.com")
    expect(page.get_by_text("Type it again")).to_be_visible()
    # The server insists too, and not only the browser.
    page.locator("form.c-form").evaluate("form => form.noValidate = true")
    save(page)
    expect(page.get_by_text("This field is required.")).to_be_visible()

    page.get_by_label("Password").fill("a brand new password")
    save(page)
    expect(page.get_by_text("The password is changed.")).to_be_visible()
    assert User.objects.get(pk=member.pk).check_password("a brand new password")

    page.goto(url("edit_member", member.pk))
    save(page)
    expect(page.get_by_text("The password is unchanged.")).to_be_visible()


def test_a_provider_key_typed_beside_a_mistake_is_asked_for_again(stripe_world, staff, browse):
    account, page = stripe_world.account, browse(staff("administrator"))
    page.goto(url("edit_account", account.id))
    page.get_by_label("Secret key").fill("sk_test_replacement")
    page.get_by_label("Default for").fill("EURO")
    save(page)
    page.get_by_label("Default for").fill("EUR")
    expect(page.get_by_label("Secret key")).to_have_attribute("required", "")
    assert "sk_test_replacement" not in page.content()
    page.get_by_label("Secret key").fill("sk_test_replacement")
    save(page)
    expect(page.get_by_text("Its credentials are replaced.")).to_be_visible()
    assert accounts.get_gateway(account.id).account.credentials == {"secret_key": "sk_test_replacement"}

    page.goto(url("edit_account", account.id))
    save(page)
    expect(page.get_by_text("Its credentials are unchanged.")).to_be_visible()


def test_an_older_tab_does_not_switch_a_person_on_again(staff, browse):
    member, older = make_user("support"), browse(staff("administrator"))
    newer = older.context.new_page()
    for page in (older, newer):
        page.goto(url("edit_member", member.pk))
    newer.get_by_label("Active").uncheck()
    save(newer, "She has left.")
    expect(newer.get_by_text("switched off", exact=True)).to_be_visible()

    older.get_by_label("Email address").fill("eva@example.com")
    for _ in range(2):
        save(older)
        expect(older.get_by_role("alert")).to_contain_text("Active: yes → no")
    expect(older.get_by_label("Email address")).to_have_value("eva@example.com")
    assert not User.objects.get(pk=member.pk).is_active

    older.get_by_role("link", name="Open the form again").click()
    expect(older.get_by_label("Active")).not_to_be_checked()
    older.get_by_label("Email address").fill("eva@example.com")
    save(older)
    expect(older.get_by_role("row", name=member.username)).to_contain_text("switched offeva@example.com")


def test_going_back_to_a_form_does_not_bring_back_its_old_values(staff, browse):
    member, page = make_user("support"), browse(staff("administrator"))
    page.goto(url("edit_member", member.pk))
    page.get_by_label("Active").uncheck()
    page.get_by_label("Active").check()
    page.goto(url("staff"))
    User.objects.filter(pk=member.pk).update(is_active=False)
    page.go_back()
    expect(page.get_by_label("Active")).not_to_be_checked()


def test_ticking_a_merchant_unticks_all(stripe_world, staff, browse):
    member, page = make_user("support"), browse(staff("administrator"))
    page.goto(url("edit_member", member.pk))
    everything, one = page.get_by_label("All, and any"), page.get_by_label(str(stripe_world.merchant))
    one.check()
    everything.check()
    expect(one).not_to_be_checked()
    one.check()
    save(page)
    expect(page.locator("h1")).to_have_text("Staff and roles")
    assert access.reach(User.objects.get(pk=member.pk)) == [stripe_world.merchant.id]


def test_switching_off_the_default_account_takes_an_explicit_yes(stripe_world, staff, browse):
    page = browse(staff("administrator"))
    page.goto(url("edit_account", stripe_world.account.id))
    page.get_by_label("Active").uncheck()
    save(page)
    expect(page.get_by_role("alert")).to_contain_text("payments that name no account would be refused")
    assert ProviderAccount.objects.get().active

    page.get_by_label("Save it even so").check()
    save(page)
    expect(page.locator("h1")).to_contain_text("inactive")
    page.goto(url("merchant", stripe_world.merchant.id))
    expect(page.get_by_text("No active account is the default.")).to_be_visible()


def test_a_typed_comment_outlives_a_change_of_owner(stripe_world, staff, browse, desk):
    short_capture(stripe_world)
    page = browse(staff("operator", name="olga"))
    page.goto(url("case", desk.case().id))
    page.get_by_label("Comment").fill("The buyer will ring back.")
    page.get_by_label("Owner").select_option(label="ana")
    expect(page.get_by_label("History")).to_contain_text("gave it to ana")
    page.get_by_role("button", name="Claim").click()
    expect(page.get_by_label("History")).to_contain_text("claimed it")
    expect(page.get_by_label("Comment")).to_have_value("The buyer will ring back.")

    page.get_by_role("button", name="Comment").click()
    expect(page.locator(".q-history")).to_contain_text("The buyer will ring back.")
    page.reload()
    expect(page.get_by_label("Comment")).to_have_value("")


def test_asking_the_provider_says_whose_request_it_cancels(stripe_world, staff, browse, desk):
    short_capture(stripe_world)
    page = browse(staff("operator", name="olga"))
    page.goto(url("remedy", desk.case().id, "ask_provider"))
    request = desk.prepare("ship")().approval

    def ask():
        page.get_by_label("Reason").fill("To be sure.")
        page.get_by_role("button", name="Ask the provider now").click()

    # The request came after this preview, which therefore did not mention it.
    ask()
    expect(page.get_by_text("This click changed nothing.")).to_be_visible()
    assert Approval.objects.get().current_status == "pending"

    page.get_by_label("Ways out").get_by_role("link", name="Ask the provider now").click()
    expect(page.locator(".c-note.c-warn")).to_contain_text(
        f"cancels ana's request for approval of “{request.title}”"
    )
    ask()
    expect(page.get_by_text(f"ana's request for approval of “{request.title}” is canceled.")).to_be_visible()
    expect(page.get_by_label("History")).to_contain_text(f"olga canceled the request for “{request.title}”")
    request.refresh_from_db()
    assert (request.status, request.decided_by.username) == ("stale", "olga")
    assert "Ask the provider now" in request.note
