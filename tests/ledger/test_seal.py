import hashlib
import json
from datetime import UTC, date

from ledger import checks, projection, seal, tasks
from ledger.models import Journal, Seal, Tail, Unsealed
from ledger.posting import post


def test_a_head_can_be_computed_from_the_documented_bytes(books):
    memo = 'a "quoted" \\ / ñ € 😀 \n\t\x01\x1f\x7f\u2028'
    post([books.capture(source_key="op_1", operation_id="op_1", memo=memo)])
    tasks.seal()

    journal = Journal.objects.get()
    posted_at = journal.posted_at.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    fields = [journal.id, "op_1", "capture", books.id, books.account_id, "op_1", "system", posted_at]
    fields += ["2025-03-15", "2025-03-15", "", memo]
    fields += ["merchant_payable credit 7200 EUR", "processor_receivable debit 7200 EUR"]
    start = hashlib.sha256(f"cuadre-ledger-1 {books.id} 2025-03".encode()).hexdigest()
    line = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
    assert Seal.objects.get().head == hashlib.sha256(f"{start}\n{line}\n".encode()).hexdigest()
    assert list(checks.problems()) == []


def test_a_late_commit_is_sealed_and_counted(books, raw):
    raw.balanced("jrn_0")
    post([books.capture()])
    seal.catch_up()
    assert books.payable() == 7200

    raw.commit()
    assert books.payable() == 7300
    seal.catch_up()

    assert Seal.objects.get(number=2).journal_ids == ["jrn_0"]
    assert books.payable() == 7300
    assert list(checks.problems()) == []


def test_a_backlog_is_sealed_in_bounded_steps(books, monkeypatch):
    monkeypatch.setattr(seal, "JOURNALS_PER_SEAL", 4)
    monkeypatch.setattr(projection, "TAIL_ROWS_PER_STEP", 3)
    for _ in range(5):
        post([books.capture(1), books.capture(1)])

    seal.catch_up(seconds=0)
    assert (Seal.objects.count(), books.payable()) == (1, 10)
    seal.catch_up()

    assert [len(journals) for _, journals in seal.links(books.id, date(2025, 3, 1))] == [4, 4, 2]
    assert (Tail.objects.count(), Unsealed.objects.count(), books.payable()) == (0, 0, 10)


def test_sealers_rebuilds_and_audits_run_beside_postings(books, elsewhere):
    def keep_posting():
        for _ in range(60):
            post([books.capture(1), books.capture(2)])

    def repeat(work):
        results = [work()]
        while not all(poster.done() for poster in posters):
            results.append(work())
        return results

    posters = [elsewhere(keep_posting) for _ in range(2)]
    chores = [seal.catch_up, seal.catch_up, projection.rebuild, lambda: list(checks.problems())]
    for future in [elsewhere(repeat, chore) for chore in chores]:
        assert not any(future.result())
    seal.catch_up()

    assert books.payable() == 360
    assert sum(len(each.journal_ids) for each in Seal.objects.all()) == 240
    assert list(checks.problems()) == []
