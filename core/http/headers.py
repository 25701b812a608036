from collections.abc import Iterator, Mapping
from typing import Any


def _key(name: str) -> str:
    return "HTTP_" + name.upper().replace("-", "_")


class RequestHeaders(Mapping[str, str]):
    """Looks each header up in the WSGI environment. Django's `request.headers` first copies them all."""

    def __init__(self, environ: Mapping[str, Any]) -> None:
        self._environ = environ

    def __getitem__(self, name: str) -> str:
        return self._environ[_key(name)]

    def get(self, name: str, default: Any = None) -> Any:
        return self._environ.get(_key(name), default)

    def __contains__(self, name: object) -> bool:
        return _key(str(name)) in self._environ

    def __iter__(self) -> Iterator[str]:
        return (key[5:].replace("_", "-").title() for key in self._environ if key.startswith("HTTP_"))

    def __len__(self) -> int:
        return sum(1 for _ in self)
