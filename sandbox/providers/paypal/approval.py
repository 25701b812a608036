"""The page on which a payer approves an order, with their wallet or as a guest with a card."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from sandbox.providers.hosted import Page
from sandbox.providers.paypal.resources import Order
from sandbox.providers.stories import Story

if TYPE_CHECKING:
    from sandbox.providers.paypal.account import PayPalAccount


@dataclass(kw_only=True)
class ApprovalPage(Page):
    account: "PayPalAccount"
    order: Order

    @property
    def is_open(self) -> bool:
        """The merchant cannot close it, and the payer can change their funding until the order is paid."""
        return self.order.id in self.account.orders and self.order.status != "COMPLETED"

    def pay(self, story: Story, method: str | None) -> str | None:
        order = self.order
        method = method or ("card" if story.declined or story.challenged else self.methods[0])
        order.story, order.source = story, method
        order.state, order.status = "requires_action", "PAYER_ACTION_REQUIRED"
        if method == "card" and story.declined:
            # A guest's card is checked on the page. A wallet's funding is declined only when the order is paid.
            return None
        if story.challenged:
            return self.account.challenge_url(order)
        return self.account.approve(order)
