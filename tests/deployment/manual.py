import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.MULTILINE | re.DOTALL)


def first_cells(name):
    """What is in code type in the first column of each table."""
    return re.findall(r"^\| `([^`]+)`", page(name), re.MULTILINE)


def block(name, containing):
    """The one shell example on a page that has these words."""
    [found] = [each for each in blocks(name, "sh") if containing in each]
    return found
