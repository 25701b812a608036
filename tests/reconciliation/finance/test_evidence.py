import hashlib
import io
import json
import os
import subprocess
import sys
import zipfile

import pytest
from django.core.management import call_command

from reconciliation.finance import closing
from reconciliation.finance.verification import DIGEST_CHARS, Broken, verify
from reconciliation.models import Import
from tests.fixtures.finance import download, move_to, unpacked


@pytest.fixture
def bundle(settled):
    move_to(settled, 2026, 4, 3, 9)
    closing.close(settled.march, actor="ana")
    return download(settled.march, "bundle", "zip")


def repacked(files, *, rehash=True):
    """A bundle of these files, as somebody would make it who knows the layout."""
    manifest, out = json.loads(files["manifest.json"]), io.BytesIO()
    if rehash:
        manifest["files"] = {name: hashlib.sha256(files[name]).hexdigest() for name in manifest["files"]}
    with zipfile.ZipFile(out, "w") as forged:
        for name, content in (files | {"manifest.json": json.dumps(manifest)}).items():
            forged.writestr(name, content)
        forged.comment = b"0" * DIGEST_CHARS
    body = out.getvalue()[:-DIGEST_CHARS]
    return io.BytesIO(body + hashlib.sha256(body).hexdigest().encode())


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


EDITS = [
    ("journals.csv", b"280.00", b"290.00", "journals.csv are not those of the chain"),
    ("trial_balance.csv", b"300.00", b"310.00", "trial_balance.csv are not those of the chain"),
    ("chain.jsonl", b" 28000 ", b" 29000 ", "do not give its head"),
    ("chain.jsonl", b"debit 28000 ", b"debit 29000 ", "does not balance"),
    ("chain.jsonl", b'"2026-03-02"', b'"2026-04-02"', "belongs to another merchant or month"),
    ("chain.jsonl", b'"mer_', b'"mer_0', "belongs to another merchant or month"),
    ("manifest.json", b'"head": "', b'"head": "0', "do not lead to the head"),
    ("manifest.json", b"evidence-1", b"evidence-2", "this version reads"),
    ("note.txt", b"", b"Slipped in.", "not those that its manifest lists"),
]


def test_an_edit_shows_even_when_the_hashes_around_it_are_made_again(bundle):
    files = unpacked(bundle)
    for name, old, new, fault in EDITS:
        with pytest.raises(Broken, match=fault):
            verify(repacked(files | {name: files.get(name, b"").replace(old, new)}))


def test_a_file_outside_the_chain_is_held_by_the_manifest_and_the_kept_hash(bundle):
    files, kept = unpacked(bundle), hashlib.sha256(bundle).hexdigest()
    files["matched.csv"] = files["matched.csv"].replace(b"280.00", b"290.00")

    with pytest.raises(Broken, match=r"matched\.csv is not the file"):
        verify(repacked(files, rehash=False))
    with pytest.raises(Broken, match="not the one given"):
        verify(repacked(files), sha256=kept)
    assert verify(io.BytesIO(bundle), sha256=kept.upper()).sha256 == kept


def test_an_open_months_bundle_verifies_and_says_that_it_is_open(settled):
    verified = verify(io.BytesIO(download(settled.march, "bundle", "zip")))
    assert (verified.manifest["closed"], verified.journals > 0) == (None, True)


def test_an_opening_balance_from_the_shell_is_among_the_manual_actions(shop):
    call_command("opening_balance", "12", "EUR", "--account", shop.account.id, "--reason", "Their report")
    actions = unpacked(download(shop.march, "bundle", "zip"))["actions.csv"].decode()
    assert ",Their report,State an opening balance of 12.00 EUR." in actions
