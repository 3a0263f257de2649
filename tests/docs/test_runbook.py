"""Each alert is raised for real, and ended by its entry's commands."""

import re
from datetime import UTC, datetime
from typing import get_args

import pytest

from tests.docs.pages import PAGES, blocks, section, spans
from tests.docs.reader import parse
from tests.docs.troubles import TROUBLES
from tests.support import events
from tillbook.core.outbox.records import EventType
from tillbook.reviews.records import ReviewKind

_FOUND = re.findall(r"^### (.*?)\n(.*?)(?=^#{2,3} |\Z)", PAGES["docs/runbook.md"], re.DOTALL | re.MULTILINE)
ENTRIES = {tuple(spans(heading)): text for heading, text in _FOUND}
ALERTS = {*get_args(EventType), *ReviewKind}


def asides(text):
    """The whole commands in an entry's prose. One without its arguments is only a mention."""
    return [span for span in spans(text) if span.startswith("tillbook ") and is_whole(span)]


def is_whole(command):
    try:
        parse(command)
    except Exception as error:
        if type(error).__name__ != "MissingParameter":
            raise
        return False
    return True


def test_every_alert_has_an_entry_that_says_whether_money_is_at_risk():
    metrics = re.findall(r"^\| `(\w+)` .*alert on", section(PAGES["docs/server.md"], "Watching it"), re.MULTILINE)
    assert sorted(name for names in ENTRIES for name in names) == sorted([*ALERTS, *metrics])
    assert [names for names, text in ENTRIES.items() if "**" not in text] == []
    assert blocks(PAGES["docs/runbook.md"]) == [block for text in ENTRIES.values() for block in blocks(text)]


@pytest.mark.parametrize(
    ("names", "aside"),
    [(names, aside) for names, text in ENTRIES.items() for aside in (None, *asides(text))],
    ids=lambda value: value[0] if isinstance(value, tuple) else value,
)
def test_an_entry_ends_its_alert(names, aside, business, reader):
    trouble = TROUBLES[names[0]](business)
    reader.placeholders |= next(trouble) or {}
    ledger = business.ledger
    reader.has_open(ledger)
    items = list(ledger.reviews())
    assert ALERTS.intersection(names) <= {*(type for type, _ in events(ledger)), *(item.kind for item in items)}
    for item in items[:1]:
        found = {"ITEM": item.id, "CHARGE": item.charge_id, "ROW": item.message_id}
        reader.placeholders = found | reader.placeholders

    if aside:
        reader.shell(aside)
        assert not re.search("dismiss|resolve ROW", aside) or all(item not in items for item in ledger.reviews())
        return
    reader.follow(blocks(ENTRIES[names]))
    business.clock.now = datetime.now(UTC)
    assert next(trouble), "it has not ended"
    assert ledger.audit().problems == []
    assert names[0] not in set(ReviewKind) or list(ledger.reviews()) == []
