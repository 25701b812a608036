"""PayPal's error replies."""

import secrets

from sandbox.providers.calls import Refusal, Reply

_NAMES = {
    400: ("INVALID_REQUEST", "Request is not well-formed, syntactically incorrect, or violates schema."),
    401: (
        "AUTHENTICATION_FAILURE",
        "Authentication failed due to missing authorization header, or invalid authentication credentials.",
    ),
    403: ("NOT_AUTHORIZED", "Authorization failed due to insufficient permissions."),
    404: ("RESOURCE_NOT_FOUND", "The specified resource does not exist."),
    409: ("RESOURCE_CONFLICT", "The server has detected a conflict while processing this request."),
    422: (
        "UNPROCESSABLE_ENTITY",
        "The requested action could not be performed, semantically incorrect, or failed business validation.",
    ),
    429: ("RATE_LIMIT_REACHED", "Too many requests. Blocked due to rate limiting."),
    500: ("INTERNAL_SERVER_ERROR", "An internal server error occurred."),
    503: ("SERVICE_UNAVAILABLE", "Service Unavailable."),
}


def error_reply(status: int, issue: str = "", field: str = "", **instead: object) -> Reply:
    name, message = _NAMES[status]
    body: dict[str, object] = {"name": name, "message": message, "debug_id": secrets.token_hex(7)}
    if issue:
        body["details"] = [{"issue": issue} | ({"field": field} if field else {})]
    return Reply.json(body | instead, status)


def invalid(issue: str, field: str = "") -> Refusal:
    return Refusal(error_reply(400, issue, field))


def not_found() -> Refusal:
    return Refusal(error_reply(404, "INVALID_RESOURCE_ID"))


def unprocessable(issue: str) -> Refusal:
    return Refusal(error_reply(422, issue))
