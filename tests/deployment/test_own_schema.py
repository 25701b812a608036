"""The tables are in a schema named after the role, which PostgreSQL tries before `public`."""

from importlib import import_module
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection

from core import db
from core.outbox import replay
from tests.deployment.conftest import plain_owner
from tests.fixtures.disaster import connected_to
from tests.fixtures.storefront import storefront
from tests.fixtures.world import World, captured

PINNED = "SELECT oid::regprocedure::text FROM pg_proc WHERE proname ^@ 'ledger_' AND proconfig::text ~ 'search_path'"


@pytest.fixture
def world(db, postgres_url, sandbox_controls, clock):
    with plain_owner(postgres_url) as new_database, connected_to(new_database()), storefront() as shop:
        connection.cursor().execute("CREATE SCHEMA AUTHORIZATION CURRENT_USER")
        call_command("migrate", verbosity=0)
        yield World("stripe", sandbox_controls, shop, clock)


def test_sales_are_booked_and_so_are_those_that_the_first_release_could_not_book(world):
    assert world.paid().journals() == [captured(7200)]

    for (function,) in db.run(PINNED):
        connection.cursor().execute(f"ALTER FUNCTION {function} SET search_path = public, pg_temp")
    stuck = world.create(capture="automatic")
    world.wait(minutes=1, steps=8, webhooks=False)
    assert (stuck.journals(), world.cases()) == ([], ["technical_error"])

    connection.cursor().execute(import_module("ledger.migrations.0002_own_schema").PIN_TO_OWN_SCHEMA)
    [group] = replay.open_groups()
    call_command("replay", group.key, "--reason", "Upgraded", stdout=StringIO())
    world.wait(seconds=5, steps=2)

    assert (stuck.journals(), stuck.shipments) == ([captured(7200)], 1)
    assert (world.at_provider(), world.cases()) == ((2, 14400, 0), [])
