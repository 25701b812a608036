"""An undo needs approval or a reason, survives a kill and a race, and loses no row."""

import io

import pytest
from django.core.management import CommandError, call_command
from django.db import IntegrityError

from console.maintenance import audit
from core.cases import approvals
from core.cases.operators import NotPermitted, Refused, Stale
from core.models import AuditEntry, Job, Lane
from reconciliation.importing import imports, removal, undo_plans
from reconciliation.models import Import, Match, ReportRow, UndoneRow
from tests.fixtures import books
from tests.fixtures.undoing import ask, fees, undo, undo_approved
from tests.fixtures.world import at_once


def cuadre(*arguments):
    call_command(*map(str, arguments), stdout=(printed := io.StringIO()))
    return printed.getvalue()


def test_an_undo_needs_a_second_person_and_the_facts_of_its_preview(stripe_world, desk):
    file = books.take(stripe_world, fees(1, 2))
    request = ask(desk, undo_plans.UNDO_IMPORT, file=file.id)
    assert request.preview["will"] == [
        "Take out 2 rows, and reverse any journals of theirs.",
        "Debit processor receivable with 2.00 EUR.",
        "Credit provider fees with 2.00 EUR.",
    ]
    with pytest.raises(NotPermitted):
        approvals.approve(request.id, operator=desk.carmen)
    books.take(stripe_world, fees(2))
    with pytest.raises(Stale):
        approvals.approve(request.id, operator=desk.berta)
    assert stripe_world.balances()["provider_fees"] == 200

    undo_approved(stripe_world, desk, undo_plans.UNDO_IMPORT, file=file.id)
    assert stripe_world.balances()["provider_fees"] == 100
    with pytest.raises(Refused, match="undone already, by carmen"):
        ask(desk, undo_plans.UNDO_IMPORT, file=file.id)


def test_an_undo_that_is_killed_midway_is_finished_by_a_worker(stripe_world, small_undo_steps):
    file = books.take(stripe_world, fees(*range(10)))

    def work():
        real, calls = removal.post, []

        def dies_in_its_second_transaction(drafts):
            real(drafts)
            calls.append(books.die() if calls else None)

        removal.post = dies_in_its_second_transaction
        cuadre("undo_import", file.id, "--reason", "The wrong file.")

    books.killed(work)
    assert (ReportRow.objects.count(), stripe_world.balances()["provider_fees"]) == (7, 700)
    assert list(audit.problems()) == []

    stripe_world.jump(minutes=1)
    stripe_world.work(Lane.IMPORTS)

    assert (Import.objects.get().status, stripe_world.balances(), UndoneRow.objects.count()) == (
        "undone",
        {},
        10,
    )
    assert not Job.objects.filter(lane=Lane.IMPORTS).exists()


def test_an_undo_and_an_overlapping_import_at_once_book_each_row_once(stripe_world, small_undo_steps):
    wrong = books.take(stripe_world, fees(*range(20)))
    right = books.submit(stripe_world, fees(*range(5, 30)))
    undo_plans.undo_from_shell(wrong, actor="test", reason="The wrong file.")

    at_once(*[lambda file=file: imports.run(file) for file in (wrong, wrong, right, right)])

    assert (stripe_world.balances()["provider_fees"], Import.objects.get(id=right.id).rows_added) == (
        2500,
        25,
    )


def test_no_row_can_be_deleted_without_being_kept(stripe_world):
    books.take(stripe_world, fees(1))
    for model in (Match, ReportRow):
        with pytest.raises(IntegrityError):
            model.objects.all()._raw_delete("default")


def test_the_command_finds_the_import_by_its_file_and_needs_only_a_reason(stripe_world, tmp_path):
    (path := tmp_path / "march.csv").write_text(fees(1, 2))
    importing = "import_report", path, "--account", stripe_world.account.id
    with pytest.raises(CommandError, match="No import has"):
        cuadre("undo_import", path, "--reason", "Wrong.")
    cuadre(*importing)
    with pytest.raises(CommandError, match="Give a reason"):
        cuadre("undo_import", path, "--reason", " ")

    assert "2 taken out" in cuadre("undo_import", path, "--reason", "Wrong.")
    assert "so nothing more was" in cuadre("undo_import", path, "--reason", "Wrong.")
    assert (stripe_world.balances(), AuditEntry.objects.get(action="report.undo").reason) == ({}, "Wrong.")

    assert "2 added" in cuadre(*importing)
    path.write_text(fees(3))
    with pytest.raises(CommandError, match="differs from each import of that name"):
        cuadre("undo_import", path, "--reason", "Wrong.")
    cuadre(*importing)
    path.unlink()
    with pytest.raises(CommandError, match="imported more than once"):
        cuadre("undo_import", "march.csv", "--reason", "Wrong.")
    assert stripe_world.balances()["provider_fees"] == 300


def test_a_file_that_booked_nothing_cannot_be_undone(stripe_world):
    with pytest.raises(Refused, match="nothing to undo"):
        undo(stripe_world, books.refused(stripe_world, "not a report"))
