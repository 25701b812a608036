"""What the shop sells. Prices come from here, never from the browser."""

from typing import NamedTuple

CURRENCY = "EUR"


class Product(NamedTuple):
    name: str
    note: str
    price: int  # in cents
    # With a stock, the money is only held until a unit is reserved. Without one, it is taken at once.
    stock: int | None = None


PRODUCTS = {
    "coffee-set": Product("Pour-over coffee set", "Made to order, so charged at once", 7200),
    "kettle": Product("Gooseneck kettle", "Charged once it is reserved", 9000, stock=1000),
    "oil-jug": Product("Olive oil jug", "Sells out as you pay", 3450, stock=0),
}
