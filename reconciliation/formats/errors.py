class Unreadable(Exception):
    """The file cannot be trusted to mean one thing, so none of its rows may be kept.

    `option` names the field of `Options` that would make it readable, when there is one.
    """

    def __init__(
        self, cause: str, fix: str = "", *, value: str | None = None, line: int = 0, option: str = ""
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix or "Download the file again and import it unedited"
        self.value = value
        self.line = line
        self.option = option
        self.member = ""

    def at(self, line: int) -> "Unreadable":
        self.line = self.line or line
        return self

    def __str__(self) -> str:
        place = ", ".join(filter(None, [self.member, f"line {self.line}" if self.line else ""]))
        value = "" if self.value is None else f"{self.value[:80]!r} "
        return f"{place + ': ' if place else ''}{value}{self.cause}. {self.fix}."
