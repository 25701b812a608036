"""The console's main pages fit a phone, and axe-core finds nothing serious on them."""

import pytest

from tests.fixtures.pages import address, every_page, furnish
from tests.fixtures.screens import faults_of, needs_axe

pytestmark = needs_axe

# The names of the pages, in groups that `-k` can choose.
SCREENS = {
    "casework": "cases case remedy approvals replays replay_group my_mail staff",
    "dashboard": "index takings account_health compare_providers unknown_operations alerts",
    "settings": "merchant routing edit_routing_rule audit_log",
    "payments": "payments payment search disputes receipts saved_methods saved_method",
    "imports": "imports import_rows bookkeeping",
    "closing": "month_end trial_balance journals payouts payout balances",
}


@pytest.mark.parametrize("group", SCREENS)
def test_pages_fit_a_phone_and_have_no_serious_violation(stripe_world, staff, browse, tmp_path, group):
    ids, pages = furnish(stripe_world, staff, "M-1"), {each.name: each for each in every_page()}
    page, faults = browse(staff("administrator")), []
    for name in SCREENS[group].split():
        assert page.goto(address(pages[name], ids)).ok, name
        faults += faults_of(page, tmp_path / name)
    assert not faults, "\n".join(faults)
