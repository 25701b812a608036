"""Reports logged errors to Sentry. Web, the lanes and Celery all log what they cannot handle.

An event is built here from what a log line may hold. The SDK's integrations stay off, so there is no body,
header, query string, local variable or breadcrumb to remove.
"""

import logging
from typing import Any

import sentry_sdk
from django.conf import settings
from sentry_sdk.integrations.atexit import AtexitIntegration

from core.monitoring import logs


class Reporter(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        sentry_sdk.init(
            dsn=settings.SENTRY_DSN,
            release=settings.RELEASE,
            default_integrations=False,
            auto_enabling_integrations=False,
            integrations=[AtexitIntegration(lambda pending, timeout: None)],
            auto_session_tracking=False,
            attach_stacktrace=False,
            max_breadcrumbs=0,
        )

    def emit(self, record: logging.LogRecord) -> None:
        if record.name.startswith("sentry_sdk"):
            return
        try:
            event: Any = {"level": "error", "logger": record.name, "message": logs.message_of(record)}
            if errors := [_describe(error) for error in logs.causes(record)]:
                # Sentry lists the first cause first.
                event["exception"] = {"values": errors[::-1]}
            sentry_sdk.capture_event(event)
        except Exception:
            self.handleError(record)


def _describe(error: BaseException) -> dict[str, Any]:
    frames = [
        {"module": module, "lineno": line, "function": function}
        for module, line, function in logs.frames(error)
    ]
    return {"type": type(error).__name__, "value": logs.safe_detail(error), "stacktrace": {"frames": frames}}
