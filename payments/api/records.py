"""The read-only endpoints: provider accounts, the event feed, disputes, journals and balances."""

from typing import Any

import orjson
from django.http import HttpRequest, HttpResponse

from core.http.problems import json_response
from core.merchants.profile import get_merchant
from core.models import Scope
from payments import accounts
from payments.api import base, inputs
from payments.api.base import ApiView
from payments.api.schema import BALANCES, documented, page
from payments.api.screening import invalid
from payments.events import feed
from payments.services import queries


def page_of(found: list[dict[str, Any]], limit: int) -> HttpResponse:
    """`found` holds one item more than the page, if there is one."""
    data, has_more = found[:limit], len(found) > limit
    return json_response(
        {"data": data, "has_more": has_more, "next": inputs.to_cursor(data[-1]["id"]) if has_more else None}
    )


class ProviderAccounts(ApiView):
    scopes = {"GET": Scope.READ}

    @documented("list_provider_accounts", page("ProviderAccount"), inputs.Page)
    def get(self, request: HttpRequest) -> HttpResponse:
        """List the accounts that take payments, with the public key that each card form needs."""
        query, merchant = inputs.Page.check(request.GET), get_merchant(self.caller.merchant_id)
        found = [
            {
                "id": row.id,
                "provider": row.provider,
                "mode": merchant.mode,
                "public_key": row.public_key or None,
                "default": row.is_default,
                "default_for": row.default_for,
            }
            for row in accounts.accounts_of(merchant.id)
            if row.id > query.get("cursor", "")
        ]
        return page_of(found, query["limit"])


class Events(ApiView):
    scopes = {"GET": Scope.READ}

    @documented("list_events", page("Event"), inputs.EventFilter)
    def get(self, request: HttpRequest) -> HttpResponse:
        """Read events, oldest first. Keep `next`, which is given even at the end, to resume without a gap."""
        query, merchant_id = inputs.EventFilter.check(request.GET), self.caller.merchant_id
        payment_id, limit = query.get("payment"), query["limit"]
        scope = f"{payment_id}:" if payment_id else ""
        position = (query.get("cursor") or f"{scope}0").removeprefix(scope)
        if not position.isdigit() or (query.get("cursor") and not query["cursor"].startswith(scope)):
            raise invalid({"cursor": "It belongs to a list with other filters."})
        after = int(position)
        if payment_id:
            found = feed.read_payment_events(merchant_id, payment_id, after, limit + 1)
        else:
            found = feed.read_feed(merchant_id, after, limit + 1)
        self.charge_reads(len(found))
        shown = found[:limit]
        return json_response(
            {
                "data": [orjson.Fragment(body) for _, body in shown],
                "has_more": len(found) > limit,
                "next": inputs.to_cursor(f"{scope}{shown[-1][0] if shown else after}"),
            }
        )


class Disputes(ApiView):
    scopes = {"GET": Scope.READ}

    @documented("list_disputes", page("Dispute"), inputs.DisputeFilter)
    def get(self, request: HttpRequest) -> HttpResponse:
        """List chargebacks, inquiries and fraud warnings, newest first."""
        query = inputs.DisputeFilter.check(request.GET)
        found = queries.list_disputes(self.caller.merchant_id, query, query["limit"] + 1)
        self.charge_reads(len(found))
        return page_of(found, query["limit"])


class Journals(ApiView):
    scopes = {"GET": Scope.LEDGER}

    @documented("list_journals", page("Journal"), inputs.JournalFilter)
    def get(self, request: HttpRequest) -> HttpResponse:
        """List journals, oldest first."""
        query = inputs.JournalFilter.check(request.GET)
        found = queries.list_journals(
            self.caller.merchant_id, query.get("payment"), query.get("cursor"), query["limit"] + 1
        )
        self.charge_reads(len(found))
        return page_of(found, query["limit"])


class Balances(ApiView):
    scopes = {"GET": Scope.LEDGER}

    @documented("list_balances", BALANCES, inputs.BalanceFilter)
    def get(self, request: HttpRequest) -> HttpResponse:
        """Each account's balance per currency, positive on its normal side."""
        query = inputs.BalanceFilter.check(request.GET)
        found = queries.list_balances(
            self.caller.merchant_id, query.get("as_of"), query.get("provider_account")
        )
        self.charge_reads(base.BALANCES_COST)
        return json_response({"data": found})
