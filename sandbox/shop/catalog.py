"""What the shop sells. Prices come from here, never from the browser."""

from typing import NamedTuple

CURRENCY = "EUR"


class Product(NamedTuple):
    name: str
    note: str
    price: int  # in cents
    stock: int


PRODUCTS = {
    "coffee-set": Product("Pour-over coffee set", "Stoneware, two cups", 7200, stock=1000),
    "kettle": Product("Gooseneck kettle", "Steel, one litre", 9000, stock=1000),
    "oil-jug": Product("Olive oil jug", "Sells out as you pay", 3450, stock=0),
}
