"""OpenAI's and Anthropic's report APIs on loopback. Requests and replies are checked with the official SDKs' types.

with OpenAIReports().running() as api:
    api.add(date(2026, 12, 1), "gpt-4o-mini", input_tokens=1000, cost=usd("0.15"), key="key_1", project="proj_1")
    config = {"reconcile": {"openai": api.settings()}}
"""

import json
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import msgspec
from pydantic import BaseModel, TypeAdapter
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tests.payments.rails.stand_ins.base import StandIn

ADMIN_KEY = "the-admin-key-of-the-stand-in"
DAY = timedelta(days=1)

_encode = msgspec.json.Encoder(decimal_format="number").encode
_adapter = cache(TypeAdapter)


class Added(NamedTuple):
    day: date
    model: str | None
    key: str | None
    project: str | None
    figures: dict
    endpoint: str
    line_item: str | None


class Reports(StandIn):
    page_size = 1000
    """Lower it to get more pages than the client asks for."""

    def __init__(self):
        super().__init__()
        self.rows = []
        """Clear it and add again to revise the report."""
        self.throttles = []
        """Each is the Retry-After of one 429, and they come first."""
        self.tamper = lambda reply: None
        """May change a reply after it was checked."""

    def add(self, day, model, *, cost=None, key=None, project=None, endpoint="completions", line_item=None, **counts):
        """In our terms: `Usage`'s units, `calls` (1 if there is usage) and `cost` in micro-dollars. Rows add up.

        `project` is Anthropic's workspace. `endpoint` is OpenAI's, as is a `line_item` that replaces the cost's model.
        """
        figures = ({"calls": 1} | counts if counts else {}) | ({} if cost is None else {"cost": Fraction(cost)})
        self.rows.append(Added(day, model, key, project, figures, endpoint, line_item))

    def settings(self):
        """Its `[reconcile.PROVIDER]`."""
        return {"admin_key": ADMIN_KEY, "base_url": self.url}

    def _route(self, path, header, expected, reply):
        async def answer(request):
            if (sent := request.headers.get(header)) != expected:
                return JSONResponse({"error": {"message": f"Incorrect API key provided: {sent}"}}, 401)
            if self.throttles:
                return Response(status_code=429, headers={"retry-after": str(self.throttles.pop(0))})
            query = {**request.query_params, "group_by": request.query_params.getlist("group_by[]")}
            query.pop("group_by[]", None)
            body = reply(request.path_params["report"], query, request.headers)
            self.tamper(body)
            return Response(_encode(body), media_type="application/json")

        return Route(path, answer)

    def _page(self, items, query, default_limit):
        start = int(query.get("page", "page_0").removeprefix("page_"))
        end = start + min(query.get("limit", default_limit), self.page_size)
        has_more = end < len(items)
        return {"data": items[start:end], "has_more": has_more, "next_page": f"page_{end}" if has_more else None}


def _grouped(rows, groups, labels_of):
    sums = {}
    for row in rows:
        labels = labels_of(row)
        sums.setdefault(tuple(labels.get(group) for group in groups), Counter()).update(row.figures)
    return [(dict(zip(groups, labels, strict=True)), figures) for labels, figures in sums.items()]


def _checked_query(kind, query):
    checked = _adapter(kind).validate_python(query)
    assert checked.keys() == query.keys(), f"unknown parameters among {list(query)}"
    return checked


def _check_reply(kind, reply):
    _check_no_extras(kind.model_validate(json.loads(_encode(reply))))


def _check_no_extras(value):
    if isinstance(value, BaseModel):
        assert not value.model_extra, f"{type(value).__name__} has no {list(value.model_extra)}"
        value = list(vars(value).values())
    for part in value if isinstance(value, list) else ():
        _check_no_extras(part)


def _decimal(fraction):
    return Decimal(fraction.numerator) / fraction.denominator


def _midnight(day):
    return datetime.combine(day, time(), UTC)


class OpenAIReports(Reports):
    def __init__(self):
        super().__init__()
        from openai.types.admin import organization  # Slow, and a test may need only the other SDK.

        self._types = organization

    def routes(self):
        return [self._route("/v1/organization/{report:path}", "authorization", f"Bearer {ADMIN_KEY}", self._reply)]

    def _reply(self, report, query, headers):
        endpoint = report.removeprefix("usage/")
        name = "Usage" + endpoint.title().replace("_", "")
        query = _checked_query(getattr(self._types, f"{name}Params"), query)
        assert query.get("bucket_width", "1d") == "1d"
        assert query.get("limit", 7) <= (180 if report == "costs" else 31)
        buckets = [
            {"object": "bucket", "start_time": start, "end_time": start + 86400}
            | {"results": self._results(endpoint, datetime.fromtimestamp(start, UTC).date(), query["group_by"])}
            for start in range(query["start_time"], query["end_time"], 86400)
        ]
        reply = {"object": "page"} | self._page(buckets, query, 7)
        _check_reply(getattr(self._types, f"{name}Response"), reply)
        return reply

    def _results(self, endpoint, day, groups):
        def labels_of(row):
            line_item = row.line_item or (f"{row.model}, input_tokens" if row.model else "file storage")
            model = None if row.line_item and endpoint == "costs" else row.model
            return {"api_key_id": row.key, "project_id": row.project, "model": model, "line_item": line_item}

        rows = [row for row in self.rows if row.day == day]
        if endpoint == "costs":
            groups = [*groups, "model"] if "line_item" in groups else groups
            return [
                {"object": "organization.costs.result", **labels}
                | {"amount": {"value": _decimal(figures["cost"] / 10**6), "currency": "usd"}}
                for labels, figures in _grouped([row for row in rows if "cost" in row.figures], groups, labels_of)
            ]
        rows = [row for row in rows if row.endpoint == endpoint and "calls" in row.figures]
        kind = f"organization.usage.{endpoint.replace('search_calls', 'searches')}.result"
        return [
            {"object": kind, **labels, **_openai_usage(endpoint, used)}
            for labels, used in _grouped(rows, groups, labels_of)
        ]


def _openai_usage(endpoint, used):
    calls = {"num_model_requests": used["calls"]}
    match endpoint:
        case "embeddings" | "moderations":
            return calls | {"input_tokens": used["input_tokens"]}
        case "audio_speeches":
            return calls | {"characters": used["input_characters"]}
        case "audio_transcriptions":
            return calls | {"seconds": used["input_audio_seconds"]}
        case "web_search_calls":
            return calls | {"num_requests": used["web_searches"]}
        case "file_search_calls":
            return {"num_requests": used["storage_searches"]}
    tokens = {"input_tokens": used["input_tokens"], "output_tokens": used["output_tokens"]}
    parts = {
        "input_cached_tokens": used["cache_read_tokens"],
        "input_cache_write_tokens": used["cache_write_tokens"],
        "input_audio_tokens": used["input_audio_tokens"] - used["cache_audio_read_tokens"],
        "input_cached_audio_tokens": used["cache_audio_read_tokens"],
        "output_audio_tokens": used["output_audio_tokens"],
    }
    return calls | tokens | {field: count for field, count in parts.items() if count}


class AnthropicReports(Reports):
    refreshed_at = None
    """By default, the end of what is asked for."""

    def __init__(self):
        super().__init__()
        from anthropic.pagination import SyncReportPageCursor  # Slow, and a test may need only the other SDK.
        from anthropic.types.beta.organization import analytics

        self._types, self._page_type = analytics, SyncReportPageCursor

    def routes(self):
        return [self._route("/v1/organizations/analytics/{report}", "x-api-key", ADMIN_KEY, self._reply)]

    def _reply(self, report, query, headers):
        assert headers["anthropic-version"]
        assert headers["anthropic-beta"] == "analytics-usage-cost-2026-08-24"
        query = _checked_query(getattr(self._types, f"{report.title()}ListParams"), query)
        start, end = (datetime.fromisoformat(query[bound]) for bound in ("starting_at", "ending_at"))
        assert query["time_bucket_width"] == "1d"
        assert start.year >= 2026
        assert DAY <= end - start <= 31 * DAY
        assert query.get("limit", 20) <= 1000

        def labels_of(row):
            return {"day": row.day, "model": row.model, "api_key_id": row.key, "workspace_id": row.project}

        figure, metrics = ("cost", _anthropic_cost) if report == "cost" else ("calls", _anthropic_usage)
        rows = [row for row in self.rows if start <= _midnight(row.day) < end and figure in row.figures]
        items = []
        for labels, figures in _grouped(rows, ["day", *query["group_by"]], labels_of):
            day = _midnight(labels.pop("day"))
            items.append({"starting_at": day, "ending_at": day + DAY, "group": labels, report: metrics(figures)})
        reply = self._page(items, query, 20) | {"data_refreshed_at": self.refreshed_at or end}
        _check_reply(self._page_type[getattr(self._types, f"BetaAnalytics{report.title()}Item")], reply)
        return reply


def _anthropic_usage(used):
    written = max(used["cache_write_tokens"], used["cache_write_5m_tokens"] + used["cache_write_1h_tokens"])
    return {
        "uncached_input_tokens": used["input_tokens"] - used["cache_read_tokens"] - written,
        "cache_read_input_tokens": used["cache_read_tokens"],
        "cache_creation": {
            "ephemeral_5m_input_tokens": written - used["cache_write_1h_tokens"],
            "ephemeral_1h_input_tokens": used["cache_write_1h_tokens"],
        },
        "output_tokens": used["output_tokens"],
        "total_tokens": used["input_tokens"] + used["output_tokens"],
        "server_tool_use": {"web_search_requests": used["web_searches"]},
        "requests": used["calls"],
    }


def _anthropic_cost(figures):
    """As if with a discount of half."""
    cents = _decimal(figures["cost"] / 10**4)
    return {"amount": f"{cents:f}", "list_amount": f"{cents * 2:f}", "currency": "USD"}
