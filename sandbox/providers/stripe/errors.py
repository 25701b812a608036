"""Stripe's error replies."""

from typing import Any

from sandbox.providers.calls import Refusal, Reply

STANDARD = {
    400: {"type": "invalid_request_error", "message": "The request cannot be processed."},
    401: {"type": "invalid_request_error", "message": "Invalid API Key provided."},
    403: {
        "type": "invalid_request_error",
        "message": "The provided key does not have the required permissions.",
    },
    404: {"type": "invalid_request_error", "message": "Unrecognized request URL."},
    429: {"type": "invalid_request_error", "code": "rate_limit", "message": "Too many requests."},
    500: {"type": "api_error", "message": "An unknown error occurred."},
    503: {"type": "api_error", "message": "The service is temporarily unavailable."},
}
# A 500 is stored under its key, so resending only fetches it again.
SHOULD_RETRY = {409: "true", 429: "true", 500: "false", 503: "true"}


def error_reply(status: int, **error: Any) -> Reply:
    return Reply.json({"error": error}, status, {"Stripe-Should-Retry": SHOULD_RETRY.get(status, "false")})


class NeverStarted(Reply):
    """The reply to a request that failed validation. It is not stored under its key."""


class Invalid(Refusal):
    """A parameter is missing, unknown or wrong."""

    def __init__(self, message: str, param: str | None = None, code: str | None = None, status: int = 400):
        details = {name: value for name, value in (("param", param), ("code", code)) if value}
        reply = error_reply(status, type="invalid_request_error", message=message, **details)
        super().__init__(NeverStarted(*reply))


def no_such(what: str, object_id: str, param: str, status: int = 400) -> Invalid:
    return Invalid(f"No such {what}: '{object_id}'", param, "resource_missing", status)


def refused(code: str, message: str, **details: Any) -> Refusal:
    """The request started and met an object in the wrong state. This is stored under its key."""
    return Refusal(error_reply(400, type="invalid_request_error", code=code, message=message, **details))
