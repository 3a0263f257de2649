"""The CSV files that providers' dashboards export, known by their headers. Their times are UTC, their costs dollars."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from itertools import combinations

from msgspec import Struct

from tillbook.errors import InvalidRequest
from tillbook.money.amounts import cents
from tillbook.reconcile.provider_reports.openai import model_of_line_item
from tillbook.reconcile.provider_reports.reported import ALL_MODELS
from tillbook.sheets.lines import Lines
from tillbook.sheets.sheet import Sheet
from tillbook.sheets.table import Row


class Export(Struct, frozen=True, kw_only=True):
    provider: str
    header: tuple[str, ...]
    """The columns by which the export is recognized."""
    columns: Mapping[str, tuple[str, ...]]
    """Our name for each thing, and its columns. A file may lack those that are not in `header`."""
    model: Callable[[Row, str | None], str | None] = lambda row, name: name
    """A row's model, given what its model column says."""
    cost_rounding: int = 0
    """The micro-dollars by which a row's cost may be off."""
    can_be_complete: bool = True
    """A single file can hold all that the provider served on a day."""
    end: str | None = None
    """The column with the end of a row's period. An export that has one lists its empty periods too."""
    shortest_period: timedelta | None = None
    """The period of rows that do not begin on the hour. Such an export has only a part of a day."""


def _model_with_variant(row: Row, slug: str | None) -> str | None:
    variant = row.cell("variant").lower() if row.table.has("variant") else ""
    return f"{slug}:{variant}" if slug and ":" not in slug and variant not in ("", "standard") else slug


_OPENAI_USAGE = {
    "at": ("start_time_iso",),
    "model": ("model",),
    "key": ("api_key_id", "project_id"),
    "calls": ("num_model_requests",),
    "input_tokens": ("input_tokens",),
    "cache_read_tokens": ("input_cached_tokens",),
    "cache_write_tokens": ("input_cache_write_tokens",),
    "output_tokens": ("output_tokens",),
}
_ANTHROPIC_KEYS = ("api_key_id", "api_key", "workspace")
_ANTHROPIC_WRITES = tuple(f"usage_input_tokens_cache_write{kept}" for kept in ("_5m", "_1h", ""))

EXPORTS = (
    # OpenAI exports each endpoint's usage as a file of its own, and some endpoints count no tokens.
    *(
        Export(
            provider="openai",
            header=("start_time", "start_time_iso", "model", figure),
            columns=_OPENAI_USAGE,
            can_be_complete=False,
            end="end_time_iso",
        )
        for figure in ("input_tokens", "num_model_requests")
    ),
    Export(
        provider="openai",
        header=("start_time_iso", "amount_value", "amount_currency", "line_item"),
        columns={
            "at": ("start_time_iso",),
            "model": ("line_item",),
            "key": ("api_key_id", "project_id"),
            "cost": ("amount_value",),
            "currency": ("amount_currency",),
        },
        model=lambda row, line_item: model_of_line_item(line_item) if line_item else ALL_MODELS,
        end="end_time_iso",
    ),
    # The prompt is the sum of several columns, so a file that lacks one of them would show too few tokens.
    *(
        Export(
            provider="anthropic",
            header=(
                "usage_date_utc",
                "model_version",
                "usage_input_tokens_no_cache",
                "usage_input_tokens_cache_read",
                *writes,
                "usage_output_tokens",
            ),
            columns={
                "at": ("usage_date_utc",),
                "model": ("model_version",),
                "key": _ANTHROPIC_KEYS,
                "input_tokens": ("usage_input_tokens_no_cache", "usage_input_tokens_cache_read", *_ANTHROPIC_WRITES),
                "cache_read_tokens": ("usage_input_tokens_cache_read",),
                "cache_write_tokens": _ANTHROPIC_WRITES,
                "cache_write_1h_tokens": ("usage_input_tokens_cache_write_1h",),
                "output_tokens": ("usage_output_tokens",),
            },
            shortest_period=timedelta(minutes=1),
        )
        for writes in (_ANTHROPIC_WRITES[:2], _ANTHROPIC_WRITES[2:])
    ),
    Export(
        provider="anthropic",
        header=("usage_date_utc", "model", "cost_usd"),
        columns={"at": ("usage_date_utc",), "model": ("model",), "key": _ANTHROPIC_KEYS, "cost": ("cost_usd",)},
        cost_rounding=cents(1) // 2,
    ),
    Export(
        provider="openrouter",
        header=("generation_id", "created_at", "cost_total", "model_permaslug"),
        # cost_total includes the other cost_ columns, and tokens_completion includes tokens_reasoning.
        columns={
            "provider_request_id": ("generation_id",),
            "at": ("created_at",),
            "model": ("model_permaslug",),
            "cost": ("cost_total", "byok_usage_inference"),
            "input_tokens": ("tokens_prompt",),
            "cache_read_tokens": ("tokens_cached",),
            "output_tokens": ("tokens_completion",),
        },
        model=_model_with_variant,
    ),
)


def find_export(lines: Lines) -> tuple[Sheet, Export] | None:
    try:
        sheet = Sheet(lines, *(export.header for export in EXPORTS))
    except InvalidRequest:
        return None
    return sheet, next(export for export in EXPORTS if all(map(sheet.has, export.header)))


def refuse_damaged_export(lines: Lines) -> None:
    """Name the missing column, if the file would be an export with one more."""
    for export in EXPORTS:
        first, *rest = export.header  # Without its first column, a header is too common to be recognized.
        try:
            sheet = Sheet(lines, *((first, *some) for some in combinations(rest, len(rest) - 1)))
        except InvalidRequest:
            continue
        missing = next(name for name in export.header if not sheet.has(name))
        raise InvalidRequest(f"It looks like an export of {export.provider}, but it has no column {missing}.")
