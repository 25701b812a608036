"""How a page joins the console. Every module of every subpackage of console/ is imported at start.

    @page("cases/", needs=Can.VIEW_PAYMENTS, menu=Menu("Operations", "Red queue", "emergency", order=20))
    def cases(request):
        page = paged(request, scoped(request.user, Case))
        return show(request, "console/cases/list.html", title="Red queue", page=page)

The view's name is the URL's: `{% url "admin:cases" %}`. A `page` answers GET alone, and an `action` also POST.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import resolve

from console.common import access

View = TypeVar("View", bound=Callable[..., HttpResponse])

MENU_GROUPS = ("Operations", "Finance", "Settings")


class StaffRequest(HttpRequest):
    """The type of a page's request: somebody is logged in."""

    user: User


@dataclass(frozen=True)
class Menu:
    """A sidebar item. It is lit on every page whose path starts with its own."""

    group: str
    title: str
    icon: str  # A name from Material Symbols.
    order: int = 50
    badge: Callable[[HttpRequest], int | str] | None = None  # Runs on every page, so one cheap query at most.


@dataclass(frozen=True)
class Page:
    route: str
    name: str
    view: Callable[..., HttpResponse]
    needs: tuple[str, ...]
    installation_wide: bool
    takes_post: bool
    menu: Menu | None
    heavy: bool

    def check(self, user: Any) -> None:
        if self.needs:
            access.require(user, *self.needs)
        if self.installation_wide and access.reach(user) is not None:
            raise PermissionDenied(
                "This affects the whole installation, and you are limited to some merchants."
            )

    def is_open_to(self, user: Any) -> bool:
        try:
            self.check(user)
        except PermissionDenied:
            return False
        return True


PAGES: dict[str, Page] = {}


def page(
    route: str,
    *,
    needs: str | tuple[str, ...],
    name: str = "",
    menu: Menu | None = None,
    installation_wide: bool = False,
    takes_post: bool = False,
    heavy: bool = False,
) -> Callable[[View], View]:
    """Serve a view under /admin/ to staff who passed both factors and have `needs` (of a tuple, any one).

    `installation_wide` refuses staff who are limited to some merchants. A `heavy` page is served from the read
    replica, if there is one. It must write nothing, and offer no action that moves money.
    """

    def register(view: View) -> View:
        key = name or view.__name__
        if key in PAGES:
            raise ValueError(f"Two console pages are named {key}.")
        permissions = needs if isinstance(needs, tuple) else (needs,)
        PAGES[key] = Page(route, key, view, permissions, installation_wide, takes_post, menu, heavy)
        return view

    return register


def action(route: str, **options: Any) -> Callable[[View], View]:
    """A `page` that also takes POST."""
    return page(route, takes_post=True, **options)


def _opens(address: str, user: Any) -> bool:
    return PAGES[str(resolve(urlsplit(address).path).url_name)].is_open_to(user)


def show(request: HttpRequest, template: str, *, status: int = 200, **context: Any) -> HttpResponse:
    """Render a template that extends console/base.html, which reads `title`, `lead` and `crumbs` [(text, url)]."""
    if crumbs := context.get("crumbs"):
        # The sidebar marks the list that the page belongs to, which its path does not always say.
        request.META["cuadre.section"] = crumbs[0][1]
        context["crumbs"] = [(text, address) for text, address in crumbs if _opens(address, request.user)]
    return TemplateResponse(request, template, context, status=status)
