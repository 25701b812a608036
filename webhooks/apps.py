from django.apps import AppConfig


class WebhooksConfig(AppConfig):
    name = "webhooks"

    def ready(self) -> None:
        from core.outbox import handlers
        from webhooks import receipts

        handlers.register(receipts.ReadReceipts(), receipts.ConfirmReceipts())
