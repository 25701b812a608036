from django.apps import AppConfig
from django.db.models.signals import post_migrate


class ConsoleConfig(AppConfig):
    name = "console"

    def ready(self) -> None:
        from console.common.access import keep_roles, reaches
        from core.cases import operators

        operators.MERCHANT_CHECKS.append(reaches)
        # django.contrib.auth connected first, so the permissions exist by then.
        post_migrate.connect(keep_roles, sender=self)
