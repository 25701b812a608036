from django.apps import AppConfig


class ProjectConfig(AppConfig):
    name = "config"

    def ready(self) -> None:
        # Not in the package's __init__, since the installer imports the launcher before Celery is there.
        import config.celery  # noqa: F401
