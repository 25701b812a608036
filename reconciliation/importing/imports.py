"""The way in for a file: store it, queue it, and take it step by step to its end."""

import io
import time
from collections.abc import Callable
from typing import IO, NamedTuple

from django.utils import timezone

from core.audit import audit_log
from core.cases.operators import Stale
from core.db.second_connection import second_connection
from core.ids import new_id
from core.locks import merchant_lock
from core.models import Job, Lane, ProviderAccount
from core.outbox import queue
from core.outbox.queue import NewJob
from ledger.posting import counting
from payments.accounts import load_account
from payments.restore_guard.hold import refuse_operators_while_recovering
from reconciliation import bank_accounts
from reconciliation.formats import Options, Unreadable, limits
from reconciliation.formats.reading.source import too_large
from reconciliation.importing import files, load, preview, rehearsal, staging, undo
from reconciliation.matching import review
from reconciliation.models import AccountState, Import

Status = Import.Status

JOB = "import"
_BEFORE_READY = (Status.READING, Status.NUMBERING, Status.PREVIEWING)
_CHANGED_BY_REVIEW = ("status", "finished_at", "journals", "posted_at")
RENEW_SECONDS = 1
# The share of the time that reading takes, and that storing and matching do.
READING_SHARE, MATCHING_SHARE = 0.3, 0.65


class Progress(NamedTuple):
    label: str
    # From 0 to 1, over all stages.
    fraction: float


def submit(
    account: ProviderAccount,
    content: IO[bytes],
    *,
    name: str,
    actor: str,
    origin: str = Import.Origin.UPLOAD,
    declared: str = "",
    options: Options | None = None,
    bank_account: str = "",
    insisted: bool = False,
    needs_confirmation: bool = False,
    dry_run: bool = False,
) -> Import:
    """Store a seekable file and queue its import. Call it outside a transaction.

    `declared` is what the person says that it is. Without that, its content decides.
    With `needs_confirmation` it stops at its preview, as status `ready`. So does a `dry_run`.
    A file that the account already has returns its first import, which is read again if it booked nothing.
    One that was undone or discarded starts afresh, and so does a dry run.
    Only a file past the size limit raises Unreadable. Any other fault ends as status `refused`, with
    `error`, and with `needs` if `retry` can help. files.open_stored reads the file back, for a preview.
    """
    if content.seek(0, io.SEEK_END) > limits.MAX_FILE_BYTES:
        raise too_large("a file", limits.MAX_FILE_BYTES)
    same = Import.objects.filter(account=account, sha256=files.digest(content), undone_at=None)
    same = same.none() if dry_run else same.order_by("id")
    # One that was refused, and whose file has been erased since, cannot be tried again.
    same = same.exclude(status=Status.REFUSED, size__gt=0, chunks=None)
    bank_account = bank_accounts.normal_number(bank_account)
    if bank_account:
        # Two accounts' statements can be the same bytes if they name neither.
        same = same.filter(bank_account__in=("", bank_account))
    first = same.first()
    if first is None:
        file = begin(account, name=name, origin=origin, actor=actor, declared=declared)
        file.options, file.bank_account = (options or Options()).to_json(), bank_account
        file.insisted, file.sha256 = insisted, files.store(file, content)
        file.needs_confirmation = needs_confirmation or dry_run
        with merchant_lock(account.merchant_id):
            first = same.first()
            if first is None:
                release(file)
                return file
        file.delete()
    return retry(
        first,
        declared=declared,
        options=options,
        bank_account=bank_account,
        insisted=insisted,
        needs_confirmation=needs_confirmation,
    )


def begin(account: ProviderAccount, *, name: str, origin: str, actor: str, declared: str) -> Import:
    """An import whose content is still to be stored."""
    printable = "".join(each if each.isprintable() else "?" for each in name[:200])
    return Import.objects.create(
        id=new_id("imp"),
        merchant_id=account.merchant_id,
        account=account,
        name=printable,
        origin=origin,
        declared=declared,
        actor=actor,
    )


def release(file: Import) -> None:
    """The content is whole, so the import may start. Call it under the merchant's lock."""
    file.status = Status.READING
    file.save()
    # A command takes the steps itself, and the job is there in case it dies.
    later = timezone.now() + queue.LEASE if file.origin == Import.Origin.COMMAND else None
    queue.enqueue([job_for(file.id)._replace(not_before=later)])
    if not file.needs_confirmation:
        _audit(file, "report.import", file.actor)
    elif file.origin == Import.Origin.UPLOAD:
        _audit(file, "report.upload", file.actor)


def _audit(file: Import, action: str, actor: str) -> None:
    about = {"subject": file.id, "merchant_id": file.merchant_id}
    audit_log.record(actor=actor, action=action, sha256=file.sha256, **about)


def job_for(import_id: str) -> NewJob:
    return NewJob(Lane.IMPORTS, JOB, import_id)


def retry(
    file: Import,
    *,
    declared: str = "",
    options: Options | None = None,
    bank_account: str = "",
    insisted: bool = False,
    needs_confirmation: bool | None = None,
) -> Import:
    """Read a refused or previewed file again, with what it needed. Its options are saved once it is booked."""
    with merchant_lock(file.merchant_id):
        file = load_import(file.id)
        if needs_confirmation is False and file.status in _BEFORE_READY:
            file.needs_confirmation = False
            file.save(update_fields=["needs_confirmation"])
        elif file.status in (Status.REFUSED, Status.READY):
            staging.discard_all(file)
            if needs_confirmation is not None:
                file.needs_confirmation = needs_confirmation
            file.options = (options and options.to_json()) or file.options
            file.bank_account = bank_accounts.normal_number(bank_account) or file.bank_account
            file.declared = declared or file.declared
            file.insisted = file.insisted or insisted
            file.error = file.needs = file.format = file.confirmed = ""
            file.rows_read = file.bytes_read = file.slices_numbered = 0
            file.left_out, file.preview, file.finished_at = [], {}, None
            release(file)
    return file


def confirm(file: Import, *, seen: str, actor: str) -> None:
    """Book the file whose preview had this digest. Raises Stale.

    A worker first previews it again, and books it only if it would still do the same. Otherwise it is
    `ready` once more, with the new preview.
    """
    with merchant_lock(file.merchant_id):
        file = load_import(file.id)
        if file.status != Status.READY:
            if file.confirmed == seen and not file.undone_at:
                # A double click, or the same page in another tab.
                return
            raise Stale("This file no longer waits for that confirmation.")
        if preview.ImportPreview.of(file).digest != seen:
            raise Stale("The preview has changed since you opened it.")
        file.status, file.confirmed, file.preview, file.finished_at = Status.PREVIEWING, seen, {}, None
        file.save()
        queue.enqueue([job_for(file.id)])
        _audit(file, "report.confirm", actor)


def discard(file: Import, *, actor: str) -> bool:
    """Drop a file that waits for confirmation. Says whether it is discarded now."""
    with merchant_lock(file.merchant_id):
        file = load_import(file.id)
        if file.status == Status.READY:
            staging.discard_all(file)
            file.status, file.undone_by, file.undone_at = Status.DISCARDED, actor, timezone.now()
            file.save()
            _audit(file, "report.discard", actor)
        return file.status == Status.DISCARDED


def forget(file: Import) -> None:
    """Delete a dry run, unless somebody has confirmed it in the console meanwhile."""
    with merchant_lock(file.merchant_id):
        if load_import(file.id).status in (Status.READY, Status.REFUSED):
            staging.discard_all(file)
            file.delete()


def queue_undo(file: Import, *, actor: str, reason: str) -> None:
    """Call it under the merchant's lock, after `undo.require_undoable`."""
    undo.begin(file, actor=actor, reason=reason)
    queue.enqueue([job_for(file.id)])


def load_import(import_id: str) -> Import:
    file = review.IMPORTS.get(import_id)
    file.account = load_account(file.account_id)
    return file


def advance(import_id: str) -> Import:
    """Take one short step. Any process may, at any time: see core/locks.py."""
    return _advance(load_import(import_id))


def _advance(file: Import) -> Import:
    """The file may be out of date, since each step looks at it again under the lock."""
    import_id = file.id
    try:
        if file.status == Status.READING and not file.error:
            # Reading is the slow part, and needs the lock only to stage what it has read.
            staging.read(file)
            return load_import(import_id)
        with merchant_lock(file.merchant_id):
            file = load_import(import_id)
            if file.status in (Status.PREVIEWING, Status.REVIEWING):
                # Another file that is halfway must end first. Its own process may be dead, so this one helps it.
                _step(review.half_stored(file.merchant_id) or file)
            else:
                _step(file)
    except Unreadable as fault:
        unadmitted = Import.objects.filter(id=import_id, status__in=(Status.READING, Status.NUMBERING))
        with merchant_lock(file.merchant_id):
            unadmitted.filter(options=file.options).update(
                error=str(fault).replace("\0", ""), needs=fault.option
            )
        return load_import(import_id)
    return file


def _step(file: Import) -> None:
    if file.is_idle:
        return
    was_reviewing = file.status == Status.REVIEWING
    if file.error:
        if staging.discard(file):
            file.status, file.finished_at = Status.REFUSED, timezone.now()
            if file.origin in (Import.Origin.FETCH, Import.Origin.DOWNLOAD):
                review.request(file.account)
    elif file.status == Status.NUMBERING:
        if staging.check(file):
            file.status = Status.PREVIEWING
    elif file.status == Status.PREVIEWING:
        _preview(file)
    elif file.status == Status.UNDOING:
        with counting() as journals:
            undo.step(file)
        file.undo_journals += sum(journals)
        file.undo_posted_at += [rehearsal.transaction_time()] if sum(journals) else []
    else:
        with counting() as journals:
            _book(file)
        file.journals += sum(journals)
        file.posted_at += [rehearsal.transaction_time()] if sum(journals) else []
    if file.status == Status.PREVIEWING and not file.needs_confirmation:
        _start_booking(file)
    file.save(update_fields=_CHANGED_BY_REVIEW if was_reviewing else None)


def _preview(file: Import) -> None:
    if not (file.needs_confirmation and preview.step(file)):
        return
    if preview.ImportPreview.of(file).digest == file.confirmed:
        _start_booking(file)
    else:
        file.status, file.finished_at = Status.READY, timezone.now()


def _start_booking(file: Import) -> None:
    file.status = Status.MATCHING
    if file.is_statement:
        bank_accounts.remember(file)


def _book(file: Import) -> None:
    if file.status == Status.MATCHING and not load.admit(file):
        file.status = Status.REVIEWING
        for account in load.served(file):
            review.restart(account)
    elif file.status == Status.REVIEWING:
        _review(file)


def _review(file: Import) -> None:
    # Reviews that this file held up are taken along.
    waiting = AccountState.objects.filter(account__merchant=file.merchant_id).exclude(review_stage="")
    if state := waiting.order_by("account").first():
        review.step(load_account(state.account_id), state, file.actor)
    else:
        file.status, file.finished_at = Status.DONE, timezone.now()


def run(file: Import, on_progress: Callable[[Progress], None] = lambda progress: None) -> Import:
    """Take an import or its undo as far as it goes, in this process, as a worker would. Returns it afresh."""
    # The paused lane does not stop this process, and rows of lost payments could pass for outside activity.
    refuse_operators_while_recovering()
    job, file, renew_at = queue.job_id(JOB, file.id), load_import(file.id), 0.0
    with second_connection():
        while not (file := _advance(file)).is_idle:
            if time.monotonic() >= renew_at:
                # Workers leave it alone for as long as this process shows signs of life.
                Job.objects.filter(id=job, leased_until=None).update(due=timezone.now() + queue.LEASE)
                renew_at = time.monotonic() + RENEW_SECONDS
            on_progress(progress(file))
    queue.withdraw([job])
    on_progress(progress(file))
    return file


def progress(file: Import) -> Progress:
    label = str(Status(file.status).label)
    if file.is_idle or file.status == Status.STORING:
        return Progress(label, float(file.is_idle))
    if file.status == Status.UNDOING:
        return Progress(label, (file.rows_removed + file.rows_kept) / (file.rows_added or 1))
    read = min(file.bytes_read / (file.size or 1), 1) if file.status == Status.READING else 1
    previewed = sum(preview.ImportPreview.of(file).outcomes.values())
    taken = previewed if file.status == Status.PREVIEWING else file.rows_taken
    return Progress(label, READING_SHARE * read + MATCHING_SHARE * taken / (file.rows_read or 1))
