from django.apps import AppConfig


class WebhooksConfig(AppConfig):
    name = "webhooks"

    def ready(self) -> None:
        from core.cases import kinds
        from core.outbox import handlers
        from webhooks import receipts
        from webhooks.kinds import DEFINITIONS

        handlers.register(receipts.ReadReceipts(), receipts.ConfirmReceipts())
        kinds.register(*DEFINITIONS)
