"""One folder per provider. Each exposes `adapter`, and is found by its name."""

import importlib
import pkgutil
from functools import cache

from payments.providers.base import Adapter


@cache
def provider_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]


@cache
def get_adapter(name: str) -> Adapter:
    if name not in provider_names():
        raise LookupError(f"{name!r} is not a provider. Choose from: {', '.join(provider_names())}")
    return importlib.import_module(f"{__name__}.{name}").adapter
