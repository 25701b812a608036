from django.db import connection
from django.db.migrations.loader import MigrationLoader

from core import db
from core.ttl_cache import forget
from payments.events import endpoints


def test_a_rotation_that_is_under_way_outlives_the_move_of_old_secrets_to_their_table(stripe_world):
    world, loader = stripe_world, MigrationLoader(connection)
    [key] = [key for key in loader.graph.nodes if key[1].endswith("_old_endpoint_secrets")]
    endpoints.rotate_secret(world.endpoint.id, actor="test")
    old = endpoints.still_signing().get()

    with connection.schema_editor() as editor:
        loader.get_migration(*key).unapply(loader.project_state(key, at_end=False), editor)
        assert db.run("SELECT old_secret_expires_at FROM payments_endpoint") == [(old.expires_at,)]
        loader.get_migration(*key).apply(loader.project_state(key, at_end=False), editor)

    forget()
    assert endpoints.still_signing().get().expires_at == old.expires_at
    assert world.authorized().told() == ["payment.authorized"]
