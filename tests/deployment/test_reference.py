"""The reference pages and .env.example are held to the code."""

import os
import re
import runpy
from unittest.mock import patch

import pytest
from django.core.exceptions import ImproperlyConfigured

from config import environment
from config.cli import LAUNCHERS, own_commands
from tests.deployment.manual import ROOT, first_cells

EXAMPLE = dict(re.findall(r"^#?(\w+)=(.*)", (ROOT / ".env.example").read_text(), re.MULTILINE))
OF_COMPOSE = {"POSTGRES_PASSWORD", "REDIS_PASSWORD", "CUADRE_PORT"}
ANY_TEXT = {"CUADRE_HOME", "CUADRE_RELEASE", "CUADRE_METRICS_TOKEN", "CUADRE_OTHER_HOSTS", "CUADRE_MAIL_FROM"}


def start_with(**variables):
    with patch.dict(os.environ, variables):
        return runpy.run_module("config.settings")


def test_the_page_and_the_example_list_every_setting_and_no_other():
    assert sorted(first_cells("settings.md")) == sorted(environment.NAMES)
    assert EXAMPLE.keys() - OF_COMPOSE == environment.NAMES


@pytest.mark.filterwarnings("ignore:'config.settings' found in sys.modules")
class TestStarting:
    def test_the_examples_values_are_accepted(self):
        started = start_with(**{name: value for name, value in EXAMPLE.items() if value})
        assert started["PUBLIC_URL"] == "https://pay.example.com"

    @pytest.mark.parametrize("name", sorted(environment.NAMES - ANY_TEXT))
    def test_a_wrong_value_is_named(self, name):
        with pytest.raises(ImproperlyConfigured, match=f"^{name} is not valid"):
            start_with(**{name: "-1"})

    @pytest.mark.parametrize("address", ["https://", "https://example.com/pay", "http://example.com:port"])
    def test_the_public_address_is_a_bare_host(self, address):
        with pytest.raises(ImproperlyConfigured, match=r"^CUADRE_URL is not valid"):
            start_with(CUADRE_URL=address)

    @pytest.mark.parametrize(
        ("written", "meant"),
        [
            ("CUADRE_ULR", "CUADRE_URL"),
            ("CUADRE_ALERT_EMAIL", "CUADRE_ALERT_EMAILS"),
            ("CUADRE_TRANSACTION_POOL", "CUADRE_TRANSACTION_POOLING"),
            ("CUADRE_SENTRY_DSN", "SENTRY_DSN"),
        ],
    )
    def test_a_misspelt_name_is_refused_with_the_right_one(self, written, meant):
        with pytest.raises(ImproperlyConfigured, match=f"{written} is not a setting. Did you mean {meant}"):
            start_with(**{written: "x"})

    def test_the_names_of_the_demo_of_setup_and_of_a_platform_are_let_be(self):
        others = (
            "API_KEY OTHER_API_KEY MERCHANT OPERATOR PORT SERVICE_HOST SETUP_SECRET_KEY SETUP_WEBHOOK_SECRET"
        )
        assert start_with(**{f"CUADRE_{name}": "x" for name in others.split()})["SECRET_KEY"] != "x"


def test_the_page_lists_every_command():
    listed = {usage.split()[1] for usage in first_cells("commands.md")}
    assert listed == {*own_commands(), *LAUNCHERS, "migrate"}
