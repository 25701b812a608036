"""What programs call, and the checkout page. config/wsgi.py serves these without the console's middleware."""

from django.http import HttpRequest, HttpResponse
from django.urls import path

from console.monitoring import exposition
from core import db
from core.http import problems
from payments.api.urls import urlpatterns as api
from payments.checkout import views as checkout
from webhooks import views as webhooks


def alive(request: HttpRequest) -> HttpResponse:
    return problems.json_response({"status": "ok"})


def ready(request: HttpRequest) -> HttpResponse:
    """The API needs a database that it can write to. Redis and the providers only delay work."""
    return alive(request) if db.is_writable() else problems.database_unavailable().response()


JSON_PREFIXES = ("/v1/", "/provider/")
PREFIXES = (*JSON_PREFIXES, "/healthz", "/readyz", "/metrics", checkout.PREFIX)

urlpatterns = [
    path("provider/webhooks/<id:account_id>", webhooks.receive),
    *api,
    *checkout.urlpatterns,
    path("healthz", alive),
    path("readyz", ready),
    path("metrics", exposition.scrape),
]
