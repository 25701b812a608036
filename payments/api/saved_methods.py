"""The endpoints of saved payment methods and their setups."""

from django.http import HttpRequest, HttpResponse
from rest_framework import serializers

from core.http.problems import json_response
from core.models import Scope
from payments.api import inputs
from payments.api.base import ApiView
from payments.api.fields import OPTIONAL, Input, Text
from payments.api.order_inputs import Locale
from payments.api.payments import answer
from payments.api.records import page_of
from payments.api.schema import documented, page, ref
from payments.api.screening import read_json
from payments.models import SavedMethod
from payments.services import saved_methods, setups


class NewSetup(Input):
    customer = Text(200, help_text="Your own id for the buyer.")
    provider_account = Text(40, help_text="By default, any account that can save a method.", **OPTIONAL)
    replaces = Text(40, help_text="A saved method, which gets the new card and keeps its id.", **OPTIONAL)
    return_url = inputs.ReturnUrl(2000, help_text="Where the buyer ends. `setup=<id>` is added.", **OPTIONAL)
    locale = Locale(20, help_text="The buyer's language, such as `es` or `es-MX`.", **OPTIONAL)
    expires_in = inputs.LinkSeconds("Seconds until the link expires. A day by default.", **OPTIONAL)


class SavedMethodFilter(inputs.Page):
    customer = Text(200, required=False)
    status = serializers.ChoiceField(SavedMethod.Status.values, default=SavedMethod.Status.ACTIVE.value)


class PaymentMethods(ApiView):
    scopes = {"GET": Scope.READ}

    @documented("list_payment_methods", page("PaymentMethod"), SavedMethodFilter)
    def get(self, request: HttpRequest) -> HttpResponse:
        """List saved payment methods, newest first."""
        query = SavedMethodFilter.check(request.GET)
        found = saved_methods.list_methods(self.caller.merchant_id, query, query["limit"] + 1)
        self.charge_reads(len(found))
        return page_of(found, query["limit"])


class OnePaymentMethod(ApiView):
    scopes = {"GET": Scope.READ, "DELETE": Scope.WRITE}
    can_wait = False

    @documented("get_payment_method", ref("PaymentMethod"))
    def get(self, request: HttpRequest, id: str) -> HttpResponse:
        """Read a saved payment method."""
        return json_response(saved_methods.get(self.caller.merchant_id, id))

    @documented("remove_payment_method", ref("PaymentMethod"), status=202)
    def delete(self, request: HttpRequest, id: str) -> HttpResponse:
        """Refuse it from now on, and remove it at the provider in the background. It is safe to repeat."""
        return json_response(saved_methods.remove(self.caller.merchant_id, id, actor=self.caller.key_id), 202)


class Setups(ApiView):
    scopes = {"POST": Scope.WRITE}
    can_wait = False

    @documented("create_payment_method_setup", ref("Setup"), NewSetup, status=201)
    def post(self, request: HttpRequest) -> HttpResponse:
        """Make a link on which the buyer saves a payment method and pays nothing."""
        caller = self.command_caller(request)
        return answer(setups.create(caller, NewSetup.check(read_json(request))), 201)


class OneSetup(ApiView):
    scopes = {"GET": Scope.READ}

    @documented("get_payment_method_setup", ref("Setup"))
    def get(self, request: HttpRequest, id: str) -> HttpResponse:
        """Read a setup, with the method that it saved."""
        return json_response(setups.get(self.caller.merchant_id, id))
