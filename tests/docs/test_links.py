import re

import pytest

from tests.docs.pages import CONTRIBUTING, PAGES, ROOT, prose

LINKING = PAGES | {"CONTRIBUTING.md": CONTRIBUTING, "CHANGELOG.md": (ROOT / "CHANGELOG.md").read_text()}


def anchors(text):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each that stays in the project."""
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(LINKING[page])):
        yield (((ROOT / page).parent / file).resolve() if file else ROOT / page), anchor


@pytest.mark.parametrize("page", LINKING)
def test_links_lead_somewhere(page):
    for file, anchor in links(page):
        assert file.exists(), file
        assert not anchor or anchor in anchors(file.read_text()), f"{file}#{anchor}"


def test_the_readme_leads_to_every_page():
    """The rails' pages hang from those on payments and payouts."""
    linked = {file for page in ("README.md", "docs/payments.md", "docs/creators.md") for file, _ in links(page)}
    assert [page for page in PAGES if ROOT / page not in linked] == ["README.md"]
