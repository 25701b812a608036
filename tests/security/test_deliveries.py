"""Only loopback is ever dialled here. Other addresses are put to the guard's pure check."""

import socket
from ipaddress import ip_network

import pytest

from core.http import outbound
from payments.events.endpoints import save_endpoint
from payments.models import Effect
from tests.fixtures.monitoring import recorder


@pytest.fixture
def names(stripe_world, monkeypatch):
    """What each name resolves to, for deliveries. A name that is not listed does not resolve."""
    known = {}

    class Resolver:
        async def resolve(self, host, port=0, family=0):
            usual = {"hostname": host, "port": port, "family": socket.AF_INET, "proto": 0, "flags": 0}
            return [{**usual, "host": address} for address in known[host]]

    async def get_connector():
        return outbound.session(public_only=True).connector

    connector = outbound.wait_for(get_connector)
    monkeypatch.setattr(connector, "_resolver", Resolver())
    monkeypatch.setattr(connector, "_use_dns_cache", False)
    return known


def point_at(world, url):
    world.endpoint.url = url
    save_endpoint(world.endpoint, actor="test")


def results():
    return [attempt["result"] for attempt in Effect.objects.get().attempts]


def test_a_name_is_checked_at_every_connection_and_for_every_address(stripe_world, names, settings):
    world = stripe_world
    settings.PRIVATE_ENDPOINT_NETWORKS = [ip_network("127.0.0.1/32")]
    with recorder(status=500) as shop:
        point_at(world, f"http://shop.test:{shop.server_port}/")
        names["shop.test"] = ["127.0.0.1"]
        world.create(capture="automatic")
        world.work()
        settings.PRIVATE_ENDPOINT_NETWORKS = []
        for addresses in (["127.0.0.1"], ["127.0.0.1", "127.0.0.1"]):
            names["shop.test"] = addresses
            world.wait(seconds=5, webhooks=False)
    first, *later = results()
    assert (first, len(shop.requests)) == ("HTTP 500", 1)
    assert len(later) == 2 and all("private address" in each for each in later)


@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_is_never_followed(stripe_world, status):
    with recorder() as inner, recorder(status, inner.url) as shop:
        point_at(stripe_world, shop.url)
        stripe_world.create(capture="automatic")
        stripe_world.work()
    assert (results(), inner.requests) == ([f"HTTP {status}"], [])


@pytest.mark.parametrize(
    "address",
    [
        *("0.0.0.0", "10.0.0.1", "100.64.0.1", "127.0.0.1", "169.254.0.1", "172.16.0.1", "192.168.0.1"),
        *("224.0.0.1", "255.255.255.255", "::", "::1", "fc00::1", "fe80::1", "fec0::1", "ff02::1"),
        *(
            "::ffff:10.0.0.1",
            "::10.0.0.1",
            "64:ff9b::a00:1",
            "64:ff9b:1::a00:1",
            "2002:a00:1::",
            "::ffff:0:a00:1",
        ),
    ],
)
def test_no_spelling_of_a_private_address_passes_the_check(settings, address):
    settings.PRIVATE_ENDPOINT_NETWORKS = []
    assert not outbound.is_allowed(address)


def test_public_addresses_pass_the_check():
    assert all(map(outbound.is_allowed, ("93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822")))
