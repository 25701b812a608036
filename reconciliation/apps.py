from django.apps import AppConfig


class ReconciliationConfig(AppConfig):
    name = "reconciliation"

    def ready(self) -> None:
        from core import cases, remedies, steps
        from core.outbox import handlers
        from payments.remedies import unknowns
        from reconciliation import fetching, jobs, mismatches
        from reconciliation import remedies as repairs
        from reconciliation.finance import closing
        from webhooks import receipts

        handlers.register(jobs.RunImport(), jobs.Review(), jobs.Fetch(), jobs.Download(), closing.Freeze())
        receipts.REPORT_LISTENERS.append(fetching.on_report_offered)
        unknowns.BOOKED_APART.append(repairs.booked_outside)
        cases.REASONS.update(mismatches.REASONS)
        remedies.register(*repairs.REMEDIES)
        steps.SOURCES.append(repairs.steps)
