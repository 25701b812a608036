"""/metrics. Every web process gives the same answer, which is that of the whole installation."""

import hmac
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import accumulate
from typing import Any

from django.conf import settings
from django.db import InterfaceError, OperationalError
from django.db.models import Count, Min, Sum
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from console.common import task_leases
from console.models import FIRING, Alert
from console.monitoring import backlog, conditions, payment_counts
from core.db.timeouts import is_lock_timeout
from core.http import problems
from core.models import Case, Sample
from core.monitoring import metrics
from core.outbox import lanes
from core.outbox.handlers import HANDLERS
from payments.api.base import bearer_token, unauthorized
from payments.models import Operation, Payment
from reconciliation.matching import mismatches

_QUEUES = ("red", mismatches.QUEUE)


def scrape(request: HttpRequest) -> HttpResponse:
    token = settings.METRICS_TOKEN
    if not (token and hmac.compare_digest(bearer_token(request).encode(), token.encode())):
        return unauthorized(
            "Set CUADRE_METRICS_TOKEN, and send it as `Authorization: Bearer <token>`."
        ).response()
    registry = CollectorRegistry()
    registry.register(_Installation())
    try:
        metrics.flush()
        text = generate_latest(registry)
    except (OperationalError, InterfaceError) as error:
        if is_lock_timeout(error):
            raise
        return problems.database_unavailable().response()
    return HttpResponse(text, "text/plain; version=0.0.4; charset=utf-8")


class _Installation(Collector):
    def collect(self) -> Iterator[Metric]:
        stored: defaultdict[str, defaultdict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
        for sample in Sample.objects.all():
            stored[sample.name][sample.labels][sample.part] = sample.value
        for metric in metrics.METRICS.values():
            # A series that starts at zero shows its first increase.
            yield _counted(metric, stored[metric.name] or ({} if metric.labels else {"": {}}))
        by_status = {status: parts[""] for status, parts in stored[payment_counts.NAME].items()}
        yield _gauge(payment_counts.NAME, "Payments in each state, at the last count.", by_status, "status")
        yield from _payments()
        yield from _lanes()
        yield from _cases()
        firing = dict(Alert.objects.filter(FIRING).values_list("kind").annotate(Count("id")))
        yield _gauge(
            "cuadre_alerts",
            "Built-in alerts that are firing.",
            dict.fromkeys(conditions.KINDS, 0) | firing,
            "kind",
        )


def _counted(metric: metrics.Metric, series: Mapping[str, Mapping[str, float]]) -> Metric:
    if isinstance(metric, metrics.Histogram):
        histogram = HistogramMetricFamily(metric.name, metric.meaning, labels=metric.labels)
        for labels, parts in series.items():
            counts = accumulate(parts.get(bucket, 0) for bucket in metric.buckets)
            histogram.add_metric(
                labels.split(), list(zip(metric.buckets, counts, strict=True)), parts.get("sum", 0)
            )
        return histogram
    counter = CounterMetricFamily(metric.name, metric.meaning, labels=metric.labels)
    for labels, parts in series.items():
        counter.add_metric(labels.split(), parts.get("", 0))
    return counter


def _gauge(name: str, meaning: str, values: Any, *labels: str) -> Metric:
    """With labels, `values` maps theirs, joined by spaces, to figures."""
    gauge = GaugeMetricFamily(name, meaning, labels=labels)
    for key, value in values.items() if labels else [("", values)]:
        gauge.add_metric(key.split(), float(value or 0))
    return gauge


def _age(since: datetime | None) -> float:
    return (timezone.now() - since).total_seconds() if since else 0


def _timestamp(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0


def _payments() -> Iterator[Metric]:
    counted_at = _timestamp(task_leases.get(payment_counts.COUNTED))
    yield _gauge("cuadre_payments_counted_timestamp_seconds", "When they were last counted.", counted_at)
    # Each of these reads a partial index that holds only the rows in question.
    unknown = Operation.objects.filter(status=Operation.Status.UNKNOWN).aggregate(
        number=Count("*"), since=Min(conditions.IN_DOUBT_SINCE)
    )
    yield _gauge("cuadre_unknown_operations", "Operations whose outcome is unknown.", unknown["number"])
    yield _gauge(
        "cuadre_unknown_oldest_seconds", "Time since the oldest was first sent.", _age(unknown["since"])
    )
    reserved = Payment.objects.filter(pending_refund_amount__gt=0).values_list("merchant_id", "currency")
    rows = list(reserved.annotate(number=Count("*"), total=Sum("pending_refund_amount")))
    yield _gauge(
        "cuadre_reserved_refunds", "Payments with money reserved for a refund.", sum(row[2] for row in rows)
    )
    amounts = {f"{merchant} {currency}": total for merchant, currency, _, total in rows}
    yield _gauge(
        "cuadre_reserved_refund_amount", "That money, in minor units.", amounts, "merchant", "currency"
    )


def _lanes() -> Iterator[Metric]:
    statuses: dict[str, Any] = lanes.statuses()
    for name, meaning, field in (
        ("cuadre_lane_depth", "Jobs that are ready, running or being retried.", "depth"),
        ("cuadre_lane_oldest_seconds", "The age of the oldest of them.", "oldest_age_seconds"),
        ("cuadre_lane_paused", "Whether an operator has paused the lane.", "paused"),
    ):
        yield _gauge(name, meaning, {lane: status[field] for lane, status in statuses.items()}, "lane")
    oldest = backlog.oldest_by_kind(backlog.sum_jobs(lanes.backlog()))
    ages = {kind: _age(oldest.get(kind)) for kind in HANDLERS}
    yield _gauge("cuadre_job_oldest_seconds", "The age of the oldest waiting job of each kind.", ages, "kind")
    beats = {lane: _timestamp(at) for lane, at in conditions.heartbeats().items()}
    yield _gauge("cuadre_heartbeat_timestamp_seconds", "When a worker last served the lane.", beats, "lane")


def _cases() -> Iterator[Metric]:
    groups = backlog.sum_cases(Case.objects.all())
    by_queue = {queue: [group for group in groups if group["queue"] == queue] for queue in _QUEUES}
    by_reason = {f"{group['queue']} {group['reason']}": group["number"] for group in groups}
    yield _gauge("cuadre_open_cases", "Open cases.", by_reason, "queue", "reason")
    for field, meaning in (
        ("unowned", "Open cases with no owner."),
        ("overdue", "Cases past their age limit."),
    ):
        counts = {queue: sum(group[field] for group in own) for queue, own in by_queue.items()}
        yield _gauge(f"cuadre_{field}_cases", meaning, counts, "queue")
    ages = {queue: max((_age(group["since"]) for group in own), default=0) for queue, own in by_queue.items()}
    yield _gauge("cuadre_case_oldest_seconds", "The age of the oldest open case.", ages, "queue")
    yield _gauge(
        "cuadre_mismatches", "Open mismatches.", sum(each["number"] for each in by_queue[mismatches.QUEUE])
    )
    yield _gauge("cuadre_mismatch_oldest_seconds", "The age of the oldest.", ages[mismatches.QUEUE])
    yield _gauge("cuadre_high_risk_mismatches", "Those that hold money.", mismatches.high_risk().count())
