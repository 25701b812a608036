"""The way from the socket to a provider and back: who is calling, and what the network does to the call."""

import asyncio
from functools import partial

from aiohttp import web

from sandbox.providers.account import Account, LoggedRequest, Sandbox
from sandbox.providers.calls import Call, Refusal, Reply, Route
from sandbox.providers.faults import STATUS_FAULTS

# What a proxy in front of the provider might answer, with a 200.
NON_JSON_PAGE = "<html><body>Please wait while we connect you.</body></html>"


def add_provider(app: web.Application, sandbox: Sandbox, provider: type[Account]) -> None:
    prefix = f"/{provider.provider}"
    for page in provider.public_routes(sandbox):
        app.router.add_route(page.method, prefix + page.path, page.handler)
    for route in provider.routes:
        app.router.add_route(route.method, prefix + route.path, partial(_handle, sandbox, provider, route))
    app.router.add_route("*", prefix + "/{rest:.*}", partial(_unknown_url, provider))


async def _unknown_url(provider: type[Account], request: web.Request) -> web.Response:
    return _respond(provider.error(404))


async def _handle(
    sandbox: Sandbox, provider: type[Account], route: Route, request: web.Request
) -> web.Response:
    headers = request.headers
    body = await request.read()
    account = sandbox.by_credential.get(provider.credential(headers) or "")
    if not isinstance(account, provider):
        return _respond(provider.error(401))

    account.clock.run_due()
    key = headers.get(provider.idempotency_header)
    url = request.rel_url
    call = Call(route, url.path, dict(request.match_info), url.raw_query_string, headers, body, key)
    fault = account.faults.on_network(route.kind)
    logged = LoggedRequest(call, account.clock.now(), fault.name if fault else None)
    account.log.append(logged)

    if logged.fault == "request_lost":
        return _drop(request)
    if logged.fault in STATUS_FAULTS:
        logged.status = int(logged.fault)
        return _respond(provider.error(logged.status))
    try:
        reply = await account.serve(call)
    except Refusal as refusal:
        reply = refusal.reply

    if route.method == "POST" and call.story and call.story.loses_responses and not call.replayed:
        logged.fault = "response_lost"
    if fault and fault.seconds:
        await asyncio.sleep(fault.seconds)
    if logged.fault == "response_lost":
        return _drop(request)
    if logged.fault == "non_json":
        logged.status = 200
        return web.Response(text=NON_JSON_PAGE, content_type="text/html")
    logged.status = reply.status
    return _respond(reply)


def _respond(reply: Reply) -> web.Response:
    return web.Response(
        status=reply.status, body=reply.body, headers=reply.headers, content_type="application/json"
    )


def _drop(request: web.Request) -> web.Response:
    if request.transport:
        request.transport.abort()
    return web.Response()
