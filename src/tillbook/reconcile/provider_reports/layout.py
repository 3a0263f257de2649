"""Finding which columns of a provider's export hold what."""

import re
from itertools import islice

from tillbook.config.reconcile import FIGURE_COLUMNS, LABEL_COLUMNS, ReportSource
from tillbook.errors import InvalidRequest
from tillbook.reconcile.provider_reports.dashboards import Export, find_export, refuse_damaged_export
from tillbook.sheets.json_lines import JsonLines
from tillbook.sheets.lines import Lines
from tillbook.sheets.sheet import Sheet
from tillbook.sheets.table import Table, plain

Layout = dict[str, list[str]]
"""Our name for each thing that the file has, and its columns."""

_ANCHORS = ("provider_request_id", "day", "at")
_OTHER_NAMES = {"day": ["date"], "at": ["timestamp", "time"]}
_JSON_OBJECT = re.compile(r'\{\s*(?:["}]|$)')
_JSON_ARRAY = re.compile(r"\[\s*(?:[{\]]|$)")


def find_layout(lines: Lines, source: ReportSource) -> tuple[Table, Layout, Export | None]:
    layout = {ours: [theirs] if isinstance(theirs, str) else theirs for ours, theirs in source.columns.items()}
    if known := find_export(lines):
        sheet, export = known
        usual = {ours: found for ours, names in export.columns.items() if (found := list(filter(sheet.has, names)))}
        # A mapping may be meant for another of the provider's files.
        return sheet, usual | {ours: names for ours, names in layout.items() if all(map(sheet.has, names))}, export
    try:
        return *_by_names(lines, layout), None
    except InvalidRequest:
        if not source.columns:
            refuse_damaged_export(lines)
        raise


def _by_names(lines: Lines, layout: Layout) -> tuple[Table, Layout]:
    """Complete the operator's mapping with the columns that have our own names."""
    mapped = list(dict.fromkeys(name for names in layout.values() for name in names))
    # A column that is mapped to one label is not also another by its name: a provider's "request_id" is not ours.
    taken = {plain(name) for ours, names in layout.items() if ours not in FIGURE_COLUMNS for name in names}
    unmapped = {
        ours: [name for name in (ours, *_OTHER_NAMES.get(ours, ())) if plain(name) not in taken]
        for ours in (*LABEL_COLUMNS, "key", *FIGURE_COLUMNS)
        if ours not in layout
    }
    table = _table(lines, layout, mapped, unmapped)
    for ours, names in unmapped.items():
        if found := [name for name in names if table.has(name)]:
            layout[ours] = found[:1]
    if "day" in layout and "at" in unmapped and layout.get("at") == ["time"]:
        del layout["at"]  # A `time` column beside a date is only the time of day.
    if layout.keys().isdisjoint(_ANCHORS):
        raise InvalidRequest("No line has provider_request_id, day or at. Name the file's own field in `columns`.")
    if "request_id" in layout and "provider_request_id" not in layout:  # Calls would pass for a day's total.
        raise InvalidRequest("It has request_id but no provider_request_id. Name the provider's id in `columns`.")
    if layout.keys().isdisjoint(FIGURE_COLUMNS):
        raise InvalidRequest("No line has a figure, such as input_tokens or cost. Name the file's own in `columns`.")
    return table, layout


def _table(lines: Lines, layout: Layout, mapped: list[str], unmapped: Layout) -> Table:
    top = [line.strip() for line in islice((line for line in lines if not line.isspace()), 2)]
    if top and _JSON_ARRAY.match(top[0]):
        raise InvalidRequest("The file is a JSON array. Save it as JSON Lines: one object on each line.")
    if any(map(_JSON_OBJECT.match, top)):  # The second line counts too, so that a title is named as the fault.
        return JsonLines(lines, mapped, [name for names in unmapped.values() for name in names])
    figures = FIGURE_COLUMNS if layout.keys().isdisjoint(FIGURE_COLUMNS) else ()
    if layout.keys().isdisjoint(_ANCHORS):
        return Sheet(lines, *([name, *mapped] for ours in _ANCHORS for name in unmapped[ours]), and_one_of=figures)
    return Sheet(lines, mapped, and_one_of=figures)
