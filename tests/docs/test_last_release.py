"""What release 0.1.0 told its users to run still works. Its guides run in `make test`, and the rest in `make soak`."""

import io
import re
import subprocess
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests import test_examples as examples
from tests.docs import test_snippets as snippets
from tests.docs.pages import PAGES, ROOT, blocks
from tests.support import IS_SOAK
from tests.test_examples import provider  # noqa: F401

COMMIT = "28803756caf3b661e1ba6abb4080ffc86d650ca5"
GUIDES = ["README.md", "docs/guides/api.md", "docs/guides/library.md", "docs/guides/proxy.md"]
OTHER_PAGES = [
    *("alerts", "books", "budgets", "cli", "console", "creators", "leases", "operations"),
    *("outages", "payments", "prices", "proxy", "rails/adyen", "rails/paypal", "rails/routable", "rails/stripe"),
    *("reconciliation", "releases", "server"),
]

in_a_soak = pytest.mark.skipif(not IS_SOAK, reason="make soak runs it")


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A folder with the release's docs and examples."""
    command = ["git", "archive", "--format=zip", COMMIT, "README.md", "docs", "examples"]
    try:
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("it needs git, and a history that has release 0.1.0")
    with ZipFile(io.BytesIO(archive)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("release"))
    return folder


@pytest.fixture
def old_pages(release, monkeypatch):
    """They stand in for today's pages, without the output that they show, whose wording is not public."""
    names = [path.relative_to(release).as_posix() for path in release.rglob("*.md")]
    for name in names:
        text = (release / name).read_text()
        monkeypatch.setitem(PAGES, name, text if name in GUIDES else re.sub(r"(?m)^# → .*\n", "", text))
    return names


@pytest.mark.parametrize("page", GUIDES)
def test_a_guide_leads_to_a_billed_call(page, old_pages, reader, servers):
    snippets.test_a_guide_leads_from_an_empty_folder_to_a_billed_call(page, reader, servers)


def test_every_configuration_is_valid(old_pages, monkeypatch):
    for page in old_pages:
        snippets.test_a_page_shows_valid_configuration(page, monkeypatch)


class Before(snippets.Before):
    def books(self):
        self.statements()

    def prices(self):
        super().prices()
        self.reader.placeholders["BOOK"] = self.ledger.price_books()[-1].number


@in_a_soak
@pytest.mark.parametrize("page", OTHER_PAGES)
def test_a_page_works_as_printed(page, old_pages, business, reader, request):
    business.fund()
    getattr(Before(business, reader, request), Path(page).stem, lambda: None)()
    reader.follow(blocks(PAGES[f"docs/{page}.md"]))
    assert business.ledger.audit().problems == []


@in_a_soak
@pytest.mark.usefixtures("provider")
@pytest.mark.parametrize("example", ["first_calls", "metered_stream", "chat_app", "capped_agent"])
def test_an_example_runs(example, release, tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "ROOT", release)
    monkeypatch.setenv("TILLBOOK_DATABASE", url := str(tmp_path / "ledger.db"))
    arguments = (None, url) if example in ("chat_app", "capped_agent") else ()
    getattr(examples, f"test_{example}")(*arguments)
