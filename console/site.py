"""The admin site. It serves the pages of console/pages.py and registers no model, so no row is editable."""

import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import Any

from django.conf import settings
from django.core.exceptions import BadRequest, PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseNotAllowed
from django.template.response import TemplateResponse
from django.urls import path, reverse
from unfold.sites import UnfoldAdminSite

import console
from console.pages import MENU_GROUPS, PAGES, Page, show


class Console(UnfoldAdminSite):
    def has_permission(self, request: Any) -> bool:
        return super().has_permission(request) and (settings.DEMO or request.user.is_verified())

    def get_urls(self) -> list[Any]:
        for module in pkgutil.walk_packages(console.__path__, "console."):
            if module.name.count(".") > 1 and module.name.split(".")[1] not in ("management", "migrations"):
                import_module(module.name)
        # A fixed word such as `new` goes before a parameter in the same place.
        pages = sorted(PAGES.values(), key=lambda page: page.route.count("<"))
        return [
            path("login/", self.login, name="login"),
            path("logout/", self.logout, name="logout"),
            path("password/", self.admin_view(self.password_change), name="password_change"),
            path("password/done/", self.admin_view(self.password_change_done), name="password_change_done"),
            *[path(page.route, self.admin_view(self._serving(page)), name=page.name) for page in pages],
        ]

    def _serving(self, page: Page) -> Callable[..., HttpResponse]:
        methods = ["GET", "HEAD", "POST"] if page.takes_post else ["GET", "HEAD"]

        def serve(request: HttpRequest, **arguments: Any) -> HttpResponse:
            try:
                page.check(request.user)
                if request.method not in methods:
                    return HttpResponseNotAllowed(methods)
                if "%00" in request.get_full_path():
                    raise BadRequest("The address has a NUL character.")
                response = page.view(request, **arguments)
            except PermissionDenied as error:
                response = _refusal(request, 403, "Not permitted", str(error))
            except Http404:
                response = _refusal(request, 404, "Not found", "There is no such thing among your merchants.")
            except BadRequest as error:
                response = _refusal(request, 400, "Not understood", str(error))
            if isinstance(response, TemplateResponse):
                response.context_data = self.each_context(request) | (response.context_data or {})
            return response

        return serve

    def get_sidebar_list(self, request: HttpRequest) -> list[dict[str, Any]]:
        listed = [(page.menu, page) for page in PAGES.values() if page.menu and page.is_open_to(request.user)]
        items: list[dict[str, Any]] = [
            {
                **vars(menu),
                "link": reverse(f"admin:{page.name}"),
                "count": menu.badge(request) if menu.badge else None,
                "has_permission": True,
            }
            for menu, page in sorted(listed, key=lambda pair: pair[0].order)
        ]
        here = [item for item in items if request.path.startswith(item["link"])]
        if nearest := max(here, key=lambda item: len(item["link"]), default=None):
            nearest["active"] = nearest["link"] != reverse("admin:index") or nearest["link"] == request.path
        return [
            {"title": group, "items": [item for item in items if item["group"] == group]}
            for group in MENU_GROUPS
        ]


def _refusal(request: HttpRequest, status: int, title: str, why: str) -> HttpResponse:
    return show(request, "console/base.html", status=status, title=title, lead=why)


site = Console()
