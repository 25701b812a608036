from django.apps import AppConfig
from django.db.backends.signals import connection_created


class CoreConfig(AppConfig):
    name = "core"

    def ready(self) -> None:
        from core import db
        from core.cases import kinds
        from core.outbox import replay

        connection_created.connect(db.prepare_connection)
        kinds.register(replay.PARKED_JOB)
