from django.http import HttpRequest, HttpResponse

from console.access import Can
from console.pages import page, show


@page("search/", needs=Can.VIEW_PAYMENTS)
def search(request: HttpRequest) -> HttpResponse:
    return show(request, "console/base.html", title="Search")
