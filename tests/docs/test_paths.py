"""The pages that describe the code name only files, folders and imports that exist."""

import re

import pytest

from tests.docs.pages import CONTRIBUTING, PAGES, ROOT, blocks, first_cells, section, spans
from tillbook.providers.endpoints import chat

PACKAGE = ROOT / "src" / "tillbook"
_PATH = re.compile(r"[\w.][\w./-]*(/[\w.-]*|\.(py|sql|toml|md|txt|json))")


def paths(text):
    """Return the paths in the prose, and in the comment that opens a block. NAME.py stands for a new file."""
    headings = [re.match(r"(?:#|--) ([^\s,]+)|", code)[1] or "" for _, code in blocks(text, "python", "sql")]
    return [path.removesuffix("NAME.py") for path in spans(text) + headings if _PATH.fullmatch(path)]


def missing(text, *folders):
    return [path for path in paths(text) if not any((folder / path).exists() for folder in folders)]


@pytest.mark.parametrize(
    ("text", "folders"),
    [
        pytest.param(CONTRIBUTING, (ROOT, PACKAGE), id="contributing"),
        pytest.param(PAGES["docs/architecture.md"], (ROOT, PACKAGE), id="architecture"),
        pytest.param(PAGES["docs/releases.md"], (ROOT,), id="releases"),
        pytest.param(PAGES["docs/guarantees.md"], (ROOT, ROOT / "tests"), id="guarantees"),
    ],
)
def test_named_paths_exist(text, folders):
    assert paths(text)
    assert missing(text, *folders) == []


def test_a_path_that_is_gone_is_noticed():
    text = "`db/`, `store/`, `gone.py` and `make test`\n```python\n# rules/NAME.py, say\n```\n"
    assert missing(text, PACKAGE) == ["store/", "gone.py", "rules/"]


def test_the_map_has_every_package():
    modules = {f"{path.parent.name}/" for path in PACKAGE.glob("*/__init__.py")}
    modules |= {path.name for path in PACKAGE.glob("[!_]*.py")}
    assert {cell for cell in first_cells(section(CONTRIBUTING, "The map")) if _PATH.fullmatch(cell)} == modules


def test_the_example_rail_fits_the_interface():
    [(_, code)] = blocks(section(CONTRIBUTING, "Adding a rail"), "python")
    exec(code, names := {})
    assert names["Example"](names["Settings"](base_url="http://127.0.0.1", api_key="live_key"), None).is_live


def test_the_example_endpoint_fits_its_module():
    [(_, code)] = blocks(section(CONTRIBUTING, "Adding a provider's endpoint"), "python")
    exec(code, names := vars(chat).copy())
    assert names["FillInTheMiddle"].path.search("/v1/fim/completions")
