from django.apps import AppConfig


class WebhooksConfig(AppConfig):
    name = "webhooks"

    def ready(self) -> None:
        from core.outbox import handlers
        from webhooks import receipts, remedies

        handlers.register(receipts.ReadReceipts(), receipts.ConfirmReceipts())
        remedies.register()
