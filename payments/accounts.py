"""Provider accounts: saving them, rotating their secrets, and opening them for use."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain, count
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import orjson
from cryptography.exceptions import InvalidTag
from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q
from django.forms import model_to_dict
from django.utils import timezone

from core import crypto, db, money
from core.audit import audit_log, changes
from core.http import outbound
from core.ids import new_id
from core.merchants.profile import get_merchant, load_merchant
from core.models import Merchant, Mode, ProviderAccount, WebhookSecret, WebhookSubscription
from core.outbox.handlers import Limits
from core.ttl_cache import cached, cached_if_found, forget
from payments import subscriptions, tags
from payments.models import Consent
from payments.providers import get_adapter
from payments.providers.base import AccountConfig, Adapter, Unsupported
from payments.providers.capabilities import Capabilities
from payments.providers.transport import ProviderError, ProviderHttp

# Stripe's longest overlap, and ample for a new Adyen key to spread.
ROTATION_WINDOW = timedelta(hours=24)

# Every process reads the accounts that it uses once a second, so those reads are prepared statements.
_ACCOUNTS = db.Table(ProviderAccount)
_VALID_SECRETS = """
SELECT secret FROM core_webhooksecret WHERE account_id = $1 AND (expires_at IS NULL OR expires_at > $2)
ORDER BY id DESC
"""


@dataclass(frozen=True, slots=True)
class Gateway:
    """A provider account, ready for use: its row, its adapter, and what the adapter may see of it."""

    row: ProviderAccount
    adapter: Adapter
    account: AccountConfig
    capabilities: Capabilities

    @property
    def checkout_methods(self) -> list[str]:
        """The methods that are on, in the adapter's order."""
        return [name for name, is_on in _switches(self.row, self.capabilities).items() if is_on]

    def why_not_in_parts(self, method: str) -> str:
        """Why a payment by this method cannot be captured in parts here, or nothing if it can."""
        if self.capabilities.methods[method].multiple_captures:
            return ""
        need = self.adapter.multiple_captures_need
        return f"{self.row.name} cannot capture a payment by {method} in parts. {need}".rstrip()


def _switches(row: ProviderAccount, capabilities: Capabilities) -> dict[str, bool]:
    chosen = row.checkout_methods
    return {
        name: policy.on_by_default if chosen is None else name in chosen
        for name, policy in capabilities.methods.items()
        if policy.hosted
    }


def hosted_methods(row: ProviderAccount) -> dict[str, bool]:
    """Each method that the account's hosted page can offer, and whether it is on. It decrypts nothing."""
    without_secrets = AccountConfig(row.id, row.merchant.mode == Mode.LIVE, row.api_base, {}, row.options, ())
    return _switches(row, get_adapter(row.provider).capabilities(without_secrets))


def _open(row: ProviderAccount, webhook_secrets: tuple[str, ...] = ()) -> Gateway:
    adapter, live = get_adapter(row.provider), row.merchant.mode == Mode.LIVE
    account = AccountConfig(
        id=row.id,
        live=live,
        api_base=row.api_base or adapter.api_base(live=live, options=row.options),
        credentials=orjson.loads(crypto.decrypt(row.credentials, owner=row.id)),
        options=row.options,
        webhook_secrets=webhook_secrets,
        checkout_methods=row.checkout_methods or (),
    )
    return Gateway(row, adapter, account, adapter.capabilities(account))


def capabilities_of(row: ProviderAccount) -> Capabilities:
    """Of a row that was read with its merchant, with no further query."""
    return _open(row).capabilities


@cached_if_found
def find_gateway(account_id: str) -> Gateway | None:
    try:
        row = _row(account_id)
    except ProviderAccount.DoesNotExist:
        return None
    row.merchant, valid = get_merchant(row.merchant_id), db.run(_VALID_SECRETS, row.id, timezone.now())
    return _open(row, tuple(crypto.decrypt(secret, owner=row.id).decode() for (secret,) in valid))


def get_gateway(account_id: str) -> Gateway:
    gateway = find_gateway(account_id)
    if gateway is None:
        raise ProviderAccount.DoesNotExist(account_id)
    return gateway


@cached
def accounts_of(merchant_id: str) -> list[ProviderAccount]:
    return _ACCOUNTS.select("WHERE merchant_id = $1 AND active ORDER BY id", merchant_id)


def choose_gateway(merchant_id: str, currency: str, named: str | None) -> Gateway:
    accounts = accounts_of(merchant_id)
    if named:
        chosen = [row for row in accounts if row.id == named]
    else:
        chosen = [row for row in accounts if currency in row.default_for] or [
            row for row in accounts if row.is_default
        ]
    if not chosen:
        problem = (
            "There is no such active account." if named else f"No account is the default for {currency}."
        )
        raise Unsupported("provider_account", problem)
    return get_gateway(chosen[0].id)


def call_limits(account_id: str) -> Limits:
    if not account_id:
        return Limits()
    # Not the gateway: credentials that do not decrypt must stop one account's jobs, and not the lane.
    row = _row(account_id)
    return Limits(calls_per_second=0 if row.paused else row.rate_limit)


@cached
def _row(account_id: str) -> ProviderAccount:
    return _ACCOUNTS.get(account_id)


def webhook_url(account_id: str) -> str:
    return f"{settings.PUBLIC_URL}/provider/webhooks/{account_id}"


def default_currencies(merchant_id: str) -> set[str]:
    """Those in which a payment that names no account is given one."""
    active = ProviderAccount.objects.filter(merchant_id=merchant_id, active=True)
    return {code for row in active for code in (money.EXPONENTS if row.is_default else row.default_for)}


def settings_of(row: ProviderAccount) -> changes.Settings:
    plain = model_to_dict(row, exclude=["merchant", "options"])
    if row.checkout_methods == []:
        # An empty setting would count as a missing one, which here means the provider's usual methods.
        plain["checkout_methods"] = "all off"
    return row.options | plain | {"credentials": changes.secret(bytes(row.credentials))}


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())


def _names_taken(merchant_id: str) -> set[str]:
    return set(
        map(_folded, ProviderAccount.objects.filter(merchant_id=merchant_id).values_list("name", flat=True))
    )


def free_name(merchant_id: str, wanted: str) -> str:
    """`Stripe`, or else `Stripe 2`, and so on."""
    taken, numbered = _names_taken(merchant_id), (f"{wanted} {number}" for number in count(2))
    return next(name for name in chain([wanted], numbered) if _folded(name) not in taken)


@transaction.atomic
def save_account(
    row: ProviderAccount, *, credentials: Mapping[str, str] | None = None, actor: str, reason: str = ""
) -> ProviderAccount:
    """Create or change an account, with new `credentials` if they are given. Raises ValidationError."""
    merchant = Merchant.objects.select_for_update(no_key=True).get(id=row.merchant_id)
    try:
        adapter = get_adapter(row.provider)
    except LookupError as error:
        raise ValidationError({"provider": str(error)}) from None
    others = ProviderAccount.objects.filter(merchant=merchant).exclude(id=row.id)
    stored = ProviderAccount.objects.filter(id=row.id).first()
    if not row.id:
        row.id, usual_limit = new_id("acct"), adapter.rate_limit(live=merchant.mode == Mode.LIVE)
        row.name = row.name or free_name(merchant.id, adapter.label)
        row.is_default = row.is_default or not others.exists()
        row.books_from = row.books_from or timezone.localdate(timezone=ZoneInfo(merchant.time_zone))
        row.rate_limit = usual_limit if row.rate_limit is None else row.rate_limit
        credentials = credentials or {}
        tags.installation()
    if credentials is not None:
        if missing := [name for name in adapter.credentials if not credentials.get(name, "").strip()]:
            raise ValidationError({"credentials": f"{adapter.label} needs {', '.join(missing)}."})
        _set_credentials(row, {name: value.strip() for name, value in credentials.items()})
    row.api_base = row.api_base.rstrip("/")
    _check(row, adapter)
    # Two accounts that already share a name keep it until one is renamed.
    is_named_anew = stored is None or _folded(stored.name) != _folded(row.name)
    if is_named_anew and _folded(row.name) in _names_taken(merchant.id):
        raise ValidationError(
            {"name": f"{merchant.name} already has an account with this name. Choose another."}
        )
    if others.filter(default_for__overlap=row.default_for).exists():
        raise ValidationError({"default_for": "Another account is already the default for one of these."})
    entry = {"actor": actor, "merchant_id": merchant.id, "reason": reason}
    if row.is_default and (former := others.filter(is_default=True).first()):
        others.update(is_default=False)
        audit_log.record_change(
            {"is_default": True}, {"is_default": False}, action="account.change", subject=former.id, **entry
        )
    row.full_clean()
    row.save()
    before, action = (settings_of(stored), "account.change") if stored else ({}, "account.create")
    audit_log.record_change(before, settings_of(row), action=action, subject=row.id, **entry)
    transaction.on_commit(forget)
    return row


def _set_credentials(row: ProviderAccount, credentials: Mapping[str, str]) -> None:
    """The same ones keep their ciphertext, so that they do not count as a change."""
    with suppress(crypto.MissingKey, InvalidTag):
        if row.credentials and orjson.loads(crypto.decrypt(row.credentials, owner=row.id)) == credentials:
            return
    row.credentials = crypto.encrypt(orjson.dumps(credentials), owner=row.id)


def check_api_base(api_base: str, *, live: bool) -> None:
    """A live key must never be sent anywhere but to its provider, whoever can edit the account."""
    address = urlsplit(api_base)
    on_this_machine = address.scheme == "http" and address.hostname in ("127.0.0.1", "localhost", "::1")
    if api_base and (live or not (address.scheme == "https" or on_this_machine)):
        raise ValidationError({"api_base": "Only a test account may set this, to HTTPS or to loopback."})


def _check(row: ProviderAccount, adapter: Adapter) -> None:
    if unknown := [code for code in row.default_for if code not in money.EXPONENTS]:
        raise ValidationError({"default_for": f"{', '.join(unknown)} is not an ISO 4217 currency code."})
    if unknown := [name for name in row.options if name not in adapter.options]:
        raise ValidationError({"options": f"{adapter.label} has no option {', '.join(unknown)}."})
    known = hosted_methods(row)
    if unknown := [name for name in row.checkout_methods or () if name not in known]:
        problem = f"{adapter.label} has no method {', '.join(unknown)}. It has {', '.join(known)}."
        raise ValidationError({"checkout_methods": problem})
    check_api_base(row.api_base, live=row.merchant.mode == Mode.LIVE)
    try:
        adapter.check_settings(_open(row).account)
    except Unsupported as error:
        raise ValidationError(f"{error.field}: {error}") from None


@transaction.atomic
def rotate_webhook_secret(
    row: ProviderAccount, secret: str, *, actor: str, reason: str = "", window: timedelta = ROTATION_WINDOW
) -> None:
    """Accept a new secret at once, and the earlier ones until the window ends."""
    adapter = get_adapter(row.provider)
    if not re.fullmatch(adapter.webhook_secret_pattern, secret.strip()):
        problem = f"This is not a webhook secret from {adapter.label}, which {adapter.webhook_secret_format}."
        raise ValidationError({"webhook_secret": problem})
    if not WebhookSubscription.objects.filter(account=row).exists():
        subscriptions.assume_subscribed(row)
    ends = timezone.now() + window
    row.webhook_secrets.filter(Q(expires_at=None) | Q(expires_at__gt=ends)).update(expires_at=ends)
    WebhookSecret.objects.create(account=row, secret=crypto.encrypt(secret.strip().encode(), owner=row.id))
    audit_log.record(
        actor=actor,
        action="account.rotate_webhook_secret",
        subject=row.id,
        merchant_id=row.merchant_id,
        reason=reason,
        leaked=not window,
    )
    transaction.on_commit(forget)


def load_account(account_id: str) -> ProviderAccount:
    """The account with its merchant, both read afresh."""
    account = _ACCOUNTS.get(account_id)
    account.merchant = load_merchant(account.merchant_id)
    return account


def check_account(account_id: str) -> list[str]:
    """What is misconfigured, found by harmless calls to the provider."""
    gateway = get_gateway(account_id)
    problems = (
        [] if gateway.account.webhook_secrets else ["No webhook secret is set, so webhooks are refused."]
    )
    adapter, http = gateway.adapter, ProviderHttp()
    try:
        problems += outbound.wait_for(lambda: adapter.check_account(http, gateway.account))
        problems += subscriptions.check_subscription(adapter, gateway.account, webhook_url(account_id), http)
    except ProviderError as error:
        problems.append(failed_call(adapter, error))
    if not problems and Consent.objects.filter(account_id=account_id).exists():
        return check_saving(account_id)
    return problems


def check_saving(account_id: str) -> list[str]:
    """What saved methods would lack. That is a fault only once a buyer has tried to save one at this account."""
    gateway = get_gateway(account_id)
    try:
        return list(outbound.wait_for(lambda: gateway.adapter.check_saving(ProviderHttp(), gateway.account)))
    except ProviderError as error:
        return [failed_call(gateway.adapter, error)]


def failed_call(adapter: Adapter, error: ProviderError) -> str:
    return f"{adapter.label} {'refused the credentials' if error.status in (401, 403) else 'gave no answer'}: {error}."
