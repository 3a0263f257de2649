"""The README and the pages under docs/, taken apart."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text()
    for path in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
}
CONTRIBUTING = (ROOT / "CONTRIBUTING.md").read_text()
"""Its examples are changes to the source, so they are not run as the other pages' snippets are."""

_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    code: str


def blocks(text, *languages):
    """One that names no language is taken for shell, so that it cannot go unrun."""
    found = (Block(language or "sh", code) for language, code in _FENCED.findall(text))
    return [block for block in found if not languages or block.language in languages]


def prose(text):
    return _FENCED.sub("", text)


def spans(text):
    """What is set as code within the prose."""
    return [span.replace("\n", " ") for span in re.findall(r"`([^`]+)`", prose(text))]


def section(text, heading):
    return text.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def first_cells(text):
    """The code in the first column of the tables."""
    return [span for cell in re.findall(r"^\|([^|]*)\|", text, re.MULTILINE) for span in spans(cell)]
