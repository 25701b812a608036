from django.http import HttpRequest, HttpResponse

from console.pages import Menu, page, show


@page("", needs=(), menu=Menu("Operations", "Dashboard", "monitor_heart", order=10))
def index(request: HttpRequest) -> HttpResponse:
    return show(request, "console/base.html", title="Dashboard")
