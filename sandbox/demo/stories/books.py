"""The proof at the end."""

from collections.abc import Iterator

from sandbox.demo.storefront import Storefront, WentWrong
from sandbox.demo.stories import story


@story("The books balance", act=100)
def the_audit(shop: Storefront) -> Iterator[str]:
    audit = shop.playground.cuadre("audit")
    if audit.returncode:
        raise WentWrong(f"`cuadre audit` exited with {audit.returncode}.\n{audit.stdout}{audit.stderr}")
    yield "`cuadre audit` checked every rule of money across the database, and found none broken."
