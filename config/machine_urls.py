"""What programs call. config/wsgi.py serves these without the browser's middleware."""

from django.urls import path

from config import health
from console.monitoring import exposition
from payments.api.urls import urlpatterns as api
from webhooks import views as webhooks

PREFIXES = ("/v1/", "/provider/", "/healthz", "/readyz", "/metrics")

urlpatterns = [
    path("provider/webhooks/<id:account_id>", webhooks.receive),
    *api,
    path("healthz", health.alive),
    path("readyz", health.ready),
    path("metrics", exposition.scrape),
]
