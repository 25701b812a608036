# Load it under `rule_files`. Every web process reports the whole installation, so each rule takes the `max`
# over instances. Give each installation its own job. Runbooks are paths in Cuadre's repository.
groups:
  - name: cuadre
    rules:
      - alert: CuadreDown
        expr: absent(cuadre_unknown_operations)
        for: 2m
        labels: { severity: page }
        annotations:
          summary: No web process gives metrics. Web or PostgreSQL is down.
          runbook: docs/monitoring.md#no-metrics

      - alert: CuadreApiErrors
        expr: |
          sum by (job) (max without (instance) (rate(cuadre_requests_total{status=~"5.."}[5m])))
          / sum by (job) (max without (instance) (rate(cuadre_requests_total[5m]))) > 0.001
        for: 5m
        labels: { severity: page }
        annotations:
          summary: More than 0.1% of requests fail.
          runbook: docs/monitoring.md#api-errors

      - alert: CuadreSlowCreates
        expr: |
          histogram_quantile(0.99,
            sum by (job, le) (max without (instance) (rate(cuadre_request_seconds_bucket{method="POST", route="/v1/payments"}[5m])))) > 0.3
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Creating a payment takes over 300 ms at p99.
          runbook: docs/monitoring.md#slow-api

      - alert: CuadreSlowStatusReads
        expr: |
          histogram_quantile(0.99,
            sum by (job, le) (max without (instance) (rate(cuadre_request_seconds_bucket{method="GET", route="/v1/payments/{id}/status"}[5m])))) > 0.2
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: A status read takes over 200 ms at p99.
          runbook: docs/monitoring.md#slow-api

      - alert: CuadreRestoredDatabase
        expr: max by (job) (cuadre_alerts{kind="restored_database"}) > 0
        labels: { severity: page }
        annotations:
          summary: The database was restored, and is held until cuadre recover has ended.
          runbook: docs/monitoring.md#restored-database

      - alert: CuadreDeadBeat
        expr: time() - max by (job) (cuadre_heartbeat_timestamp_seconds{lane="upkeep"}) > 60
        for: 1m
        labels: { severity: page }
        annotations:
          summary: No timed task runs. Beat, the upkeep worker or Redis is down.
          runbook: docs/monitoring.md#dead-beat

      - alert: CuadreDeadWorker
        expr: time() - max by (job, lane) (cuadre_heartbeat_timestamp_seconds{lane!="upkeep"}) > 60
        for: 1m
        labels: { severity: page }
        annotations:
          summary: No worker serves the lane {{ $labels.lane }}.
          runbook: docs/monitoring.md#dead-worker

      - alert: CuadreOldBacklog
        expr: max by (job, lane) (cuadre_lane_oldest_seconds) > 900
        for: 1m
        labels: { severity: page }
        annotations:
          summary: A job in the lane {{ $labels.lane }} has waited over 15 minutes.
          runbook: docs/monitoring.md#old-backlog

      - alert: CuadreOldUnknown
        expr: max by (job) (cuadre_unknown_oldest_seconds) > 900
        for: 1m
        labels: { severity: page }
        annotations:
          summary: An operation's outcome has been unknown for over 15 minutes.
          runbook: docs/operations.md#unresolved-unknown

      - alert: CuadreRefusedCredentials
        expr: sum by (job, account) (max without (instance) (rate(cuadre_provider_calls_total{outcome="refused"}[15m]))) > 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: The provider refuses the credentials of {{ $labels.account }}.
          runbook: docs/monitoring.md#refused-credentials

      - alert: CuadreProviderErrors
        expr: |
          sum by (job, account) (max without (instance) (rate(cuadre_provider_calls_total{outcome=~"not_run|no_answer|throttled"}[5m])))
          / sum by (job, account) (max without (instance) (rate(cuadre_provider_calls_total[5m]))) > 0.1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: Over 10% of the calls of {{ $labels.account }} fail or are throttled.
          runbook: docs/monitoring.md#provider-errors

      - alert: CuadreBadSignatures
        expr: |
          sum by (job, account) (max without (instance) (rate(cuadre_webhooks_total{outcome="bad_signature"}[15m])))
          / sum by (job, account) (max without (instance) (rate(cuadre_webhooks_total[15m]))) > 0.1
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: Over 10% of the webhooks of {{ $labels.account }} have a bad signature.
          runbook: docs/monitoring.md#bad-signatures

      - alert: CuadreHighDeclineRate
        expr: max by (job) (cuadre_alerts{kind="decline_rate"}) > 0
        labels: { severity: page }
        annotations:
          summary: An account's declines have jumped. It may be card testing, or a fault in the account.
          runbook: docs/monitoring.md#high-decline-rate

      - alert: CuadreDisputeDeadline
        expr: max by (job) (cuadre_alerts{kind="dispute_deadline"}) > 0
        labels: { severity: ticket }
        annotations:
          summary: A dispute must be answered within three days.
          runbook: docs/monitoring.md#dispute-deadline

      - alert: CuadreWebhookLag
        expr: histogram_quantile(0.99, sum by (job, le) (max without (instance) (rate(cuadre_webhook_lag_seconds_bucket[5m])))) > 60
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: Webhooks wait over a minute to be read.
          runbook: docs/monitoring.md#old-backlog

      - alert: CuadreRejectedJournal
        expr: max by (job) (increase(cuadre_rejected_journals_total[15m])) > 0
        labels: { severity: page }
        annotations:
          summary: The ledger refused a write.
          runbook: docs/monitoring.md#rejected-journals

      - alert: CuadreParkedWork
        expr: max by (job) (cuadre_open_cases{reason="technical_error"}) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: Steps are parked with a technical error.
          runbook: docs/operations.md#technical-error

      - alert: CuadreOverdueCases
        expr: max by (job, queue) (cuadre_overdue_cases) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: Cases in the {{ $labels.queue }} queue are past their age limit.
          runbook: docs/monitoring.md#overdue-cases

      - alert: CuadreUnownedCases
        expr: max by (job, queue) (cuadre_unowned_cases) > 0
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: Cases in the {{ $labels.queue }} queue have no owner.
          runbook: docs/operations.md#working-a-case

      - alert: CuadreHighRiskMismatch
        expr: max by (job) (cuadre_high_risk_mismatches) > 0
        labels: { severity: page }
        annotations:
          summary: A mismatch holds money.
          runbook: docs/monitoring.md#high-risk-mismatch
