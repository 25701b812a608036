import hashlib
import io
import json
import os
import subprocess
import sys
import zipfile

import pytest
from django.core.management import CommandError, call_command
from django.db import IntegrityError

from reconciliation.finance import closing, codes, exports
from reconciliation.finance.verification import DIGEST_CHARS, Broken, verify
from reconciliation.models import FrozenPiece, Import
from tests.fixtures import books
from tests.fixtures.finance import download, move_to, sell, table
from tests.fixtures.world import at_once


def everything(month):
    return {
        (kind, ending): download(month, kind, ending)
        for kind in exports.KINDS
        for ending in exports.formats_of(kind)
    }


@pytest.fixture
def bundle(settled):
    move_to(settled, 2026, 4, 3, 9)
    closing.close(settled.march, actor="ana")
    return download(settled.march, "bundle", "zip")


def test_a_closed_month_exports_the_same_bytes_after_a_late_capture(settled):
    """B20."""
    move_to(settled, 2026, 3, 5, 9)
    late = settled.create("pm_sandbox_silent", 4400, capture="automatic")
    settled.work("calls")
    assert late.operations() == ["authorize:unknown"]
    move_to(settled, 2026, 4, 3, 9)
    while_open = everything(settled.march)
    closing.close(settled.march, actor="ana")
    settled.work("imports")
    assert exports.unfrozen(settled.march) == []
    before = everything(settled.march)

    books.take_report(settled)
    codes.save_codes(settled.merchant.id, {(settled.account.id, "bank"): "572"}, actor="ana")

    assert everything(settled.march) == before
    assert [key for key in before if before[key] != while_open[key]] == [("bundle", "zip")]
    april = settled.march.next
    booked = {
        (row["kind"], row["book_date (Europe/Madrid)"], row["effective_date"])
        for row in table(april, "journals")
    }
    assert ("capture", "2026-04-01", "2026-03-05") in booked
    assert [(row["date (Europe/Madrid)"], row["gross"]) for row in table(april, "matched")] == [
        ("2026-03-05", "44.00")
    ]
    with pytest.raises(IntegrityError):
        FrozenPiece.objects.update(data=b"")


def test_closing_warns_of_missing_reports_and_mismatches_until_it_is_confirmed(shop, capsys):
    books.take(shop, books.write_rows([books.stripe_row("stranger")]))
    move_to(shop, 2026, 3, 10, 9)
    sell(shop)
    with pytest.raises(CommandError, match="has not ended in Europe/Madrid"):
        call_command("close_period", "2026-03", "--yes")
    move_to(shop, 2026, 4, 3, 9)

    with pytest.raises(CommandError, match="add --yes"):
        call_command("close_period", "2026-03")
    said = capsys.readouterr().err
    assert "covers 2026-03-10" in said and "1 mismatch is still open" in said
    with pytest.raises(closing.Unconfirmed):
        closing.close(shop.march, actor="ana", confirmed=["1 mismatch is still open."])
    assert not shop.march.closed()

    call_command("close_period", "2026-03", "--yes")
    said, content = capsys.readouterr().out, download(shop.march, "bundle", "zip")
    assert shop.march.closed().head in said and hashlib.sha256(content).hexdigest() in said
    assert len(verify(io.BytesIO(content)).manifest["warnings"]) == 2
    call_command("close_period", "2026-03")
    assert capsys.readouterr().out == said


def test_downloads_that_race_the_freezing_get_the_same_bytes(settled):
    move_to(settled, 2026, 4, 3, 9)
    closing.close(settled.march, actor="ana")
    first, second = at_once(*[lambda: download(settled.march, "bundle", "zip")] * 2)
    assert first == second and verify(io.BytesIO(first)).journals > 0
    assert FrozenPiece.objects.count() == 11


def test_a_bundle_is_verified_without_a_database_or_secrets(settled, bundle, tmp_path):
    (tmp_path / "march.zip").write_bytes(bundle)
    bare = {"PATH": os.environ["PATH"], "CUADRE_HOME": str(tmp_path)}
    command = [sys.executable, "-m", "config.cli", "verify_bundle", str(tmp_path / "march.zip")]
    done = subprocess.run(
        [*command, "--head", settled.march.closed().head], env=bare, capture_output=True, text=True
    )

    assert (done.returncode, done.stderr) == (0, "")
    assert "2026-03 (Europe/Madrid)" in done.stdout
    inside = zipfile.ZipFile(io.BytesIO(bundle))
    assert all(file.sha256 in inside.read("sources.csv").decode() for file in Import.objects.all())
    assert ",ana,,month.close," in inside.read("actions.csv").decode()


def test_any_changed_byte_fails_a_bundle(bundle):
    for place in range(len(bundle)):
        changed = bytearray(bundle)
        changed[place] ^= 1
        with pytest.raises(Broken):
            verify(io.BytesIO(changed))
    for other in (b"", bundle[:-1], bundle + b"\n"):
        with pytest.raises(Broken):
            verify(io.BytesIO(other))
    with pytest.raises(Broken, match="not in the head given"):
        verify(io.BytesIO(bundle), head="0" * 64)


@pytest.mark.parametrize(
    ("name", "old", "new", "rehash", "fault"),
    [
        ("matched.csv", b"280.00", b"290.00", False, "matched.csv is not the file"),
        ("journals.csv", b"280.00", b"290.00", True, "journals.csv are not those of the chain"),
        ("trial_balance.csv", b"300.00", b"310.00", True, "trial_balance.csv are not those of the chain"),
        ("chain.jsonl", b" 28000 ", b" 29000 ", True, "do not give its head"),
    ],
)
def test_an_edit_shows_even_when_the_hashes_around_it_are_made_again(bundle, name, old, new, rehash, fault):
    source, out = zipfile.ZipFile(io.BytesIO(bundle)), io.BytesIO()
    files = {each: source.read(each) for each in source.namelist()}
    files[name] = files[name].replace(old, new)
    if rehash:
        manifest = json.loads(files["manifest.json"])
        manifest["files"][name] = hashlib.sha256(files[name]).hexdigest()
        files["manifest.json"] = json.dumps(manifest)
    with zipfile.ZipFile(out, "w") as forged:
        for each, content in files.items():
            forged.writestr(each, content)
        forged.comment = b"0" * DIGEST_CHARS
    body = out.getvalue()[:-DIGEST_CHARS]

    with pytest.raises(Broken, match=fault):
        verify(io.BytesIO(body + hashlib.sha256(body).hexdigest().encode()))


def test_an_open_months_bundle_verifies_and_says_that_it_is_open(settled):
    verified = verify(io.BytesIO(download(settled.march, "bundle", "zip")))
    assert (verified.manifest["closed"], verified.journals > 0) == (None, True)
