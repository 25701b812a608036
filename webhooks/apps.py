from django.apps import AppConfig


class WebhooksConfig(AppConfig):
    name = "webhooks"

    def ready(self) -> None:
        from core.cases import kinds
        from core.outbox import handlers
        from payments import repository
        from webhooks import receipts, unmatched
        from webhooks.kinds import DEFINITIONS

        repository.REFERENCE_LISTENERS.append(unmatched.read_again_if_named)
        handlers.register(receipts.ReadReceipts(), receipts.ConfirmReceipts())
        kinds.register(*DEFINITIONS)
