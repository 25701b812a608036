"""A month's downloads, and closing it."""

import hashlib
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import Http404, HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect
from django.utils.http import content_disposition_header

from console.common.access import Can
from console.common.forms import ReasonForm, carry_out, posted
from console.common.pages import Menu, StaffRequest, action, page, show
from console.finance.choosing import READERS, MonthFilters, address, find_month
from ledger.periods import CannotClose
from reconciliation.finance import closing, exports, outstanding
from reconciliation.models import Closing

EXPORTS = {
    "statement": ("Statement", "Each provider account's waterfall, and what is unsettled by age."),
    "trial_balance": ("Trial balance", "Each account's opening, debits, credits and closing."),
    "journals": ("Journals", "One row for each entry, with your own ledger codes."),
    "matched": ("Matched rows", "Each report row and deposit, with its order and payout."),
    "mismatches": ("Open mismatches", "What is unexplained in this month and earlier ones."),
    "bundle": (
        "Evidence bundle",
        "All of these, with file hashes, manual actions and the chain, for an auditor.",
    ),
}
CONTENT_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "zip": "application/zip",
}


@page("month-end/", needs=READERS, menu=Menu("Finance", "Month end", "event_available", order=40))
def month_end(request: StaffRequest) -> HttpResponse:
    filters = MonthFilters(request, ended=True)
    month = filters.month
    closed, frozen = month.closed(), exports.frozen(month)
    return show(
        request,
        "console/finance/month_end.html",
        title=f"Month end of {month.name}",
        filters=filters,
        month=month,
        closed=closed,
        closing=Closing.objects.filter(merchant=month.merchant, month=month.first).first(),
        warnings=[] if closed else outstanding.warnings(month),
        exports=[(kind, *words, exports.formats_of(kind)) for kind, words in EXPORTS.items()],
        bundle=frozen.get("bundle.zip"),
        statement=address("statement", month),
    )


@page("month-end/<merchant_id>/<month>/<kind>.<extension>", needs=READERS)
def export(request: StaffRequest, merchant_id: str, month: str, kind: str, extension: str) -> Any:
    chosen = find_month(request, merchant_id, month)
    if kind not in exports.KINDS or extension not in exports.formats_of(kind):
        raise Http404
    disposition = content_disposition_header(True, exports.file_name(chosen, kind, extension)) or ""
    return StreamingHttpResponse(
        exports.export(chosen, kind, extension),
        content_type=CONTENT_TYPES[extension],
        headers={"Content-Disposition": disposition},
    )


@action("month-end/<merchant_id>/<month>/close/", needs=Can.RECONCILE)
def close_month(request: StaffRequest, merchant_id: str, month: str) -> HttpResponse:
    chosen = find_month(request, merchant_id, month)
    back = address("month_end", chosen)
    if chosen.closed():
        return redirect(back)
    warnings = outstanding.warnings(chosen)
    form = ReasonForm(posted(request))
    if warnings:
        # The tick carries what was read, so that it confirms no warning which came after the page.
        seen = hashlib.sha256("\n".join(warnings).encode()).hexdigest()
        unread = "Read the warnings as they stand now, and tick the box."
        form.fields["confirm"] = forms.MultipleChoiceField(
            label="Confirm",
            choices=[(seen, "Close it anyway. These warnings go into its evidence.")],
            widget=forms.CheckboxSelectMultiple,
            error_messages={"required": unread, "invalid_choice": unread},
        )

    def do(given: dict[str, Any]) -> HttpResponse:
        try:
            closing.close(chosen, actor=request.user.username, reason=given["reason"], confirmed=warnings)
        except CannotClose as refusal:
            raise ValidationError(str(refusal)) from None
        messages.success(request, f"{chosen.name} is closed.")
        return redirect(back)

    return carry_out(
        request,
        form,
        do,
        "console/finance/close.html",
        title=f"Close {chosen.name}",
        crumbs=[("Month end", back)],
        month=chosen,
        warnings=warnings,
        button=f"Close {chosen.name}",
        danger=bool(warnings),
        back=back,
    )
