"""Turning a caller's arguments into counts. Prompts and answers go no further than this."""

from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from typing import Any, Self

import msgspec
from msgspec.structs import asdict

from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.calls.records.calls import Charge, Hold
from tillbook.engine import Operation
from tillbook.engine.validation import checked, validated
from tillbook.errors import InvalidRequest
from tillbook.fields import Name
from tillbook.pricing.estimate import Demand
from tillbook.pricing.models import provider_of
from tillbook.pricing.price import Used
from tillbook.pricing.usage import Usage
from tillbook.providers.answers import extractors
from tillbook.providers.answers.costs import answering_model
from tillbook.providers.answers.responses import PARTS_ABOVE_TOTAL, read_response
from tillbook.providers.answers.trace_ids import trace_ids_of
from tillbook.providers.batches.apis import api_of_result
from tillbook.providers.endpoints.arguments import measure_arguments
from tillbook.providers.framework_results import is_result, read_result
from tillbook.providers.wire import Reading, as_json, is_name


class Requested(msgspec.Struct, frozen=True, gc=False):
    """What the call asked for, which says whose response it gets."""

    models: tuple[str, ...] = ()
    service_tier: str | None = None

    @classmethod
    def of(cls, call: Hold | Charge) -> Self:
        alternatives = call.alternatives if type(call) is Hold else None
        return cls((call.model, *(alternatives or ())) if call.model else (), call.service_tier)


TakeUsed = Callable[[dict[str, Any], Requested], Awaitable[Used]]

NOTHING_REQUESTED = Requested()
_MOST_MARKS = 8
_USED = frozenset({"response", *Used.__struct_fields__})
_DEMAND = frozenset(Demand.__struct_fields__)


def take_used(
    arguments: Any,
    requested: Requested = NOTHING_REQUESTED,
    prompt_tokens: int = 0,
    most_output: int | None = None,
    demand: Demand | None = None,
) -> Used:
    """Remove what was used from a call's keyword arguments, and reduce it to counts.

    The last three arguments come from the request, and fill the gaps in a response.
    """
    given = _take(arguments, _USED)
    if ("response" in given) + ("usage" in given) + ("amount" in given or "cost" in given) != 1:
        raise InvalidRequest(
            "Say what was used in exactly one way: response, usage, or amount and cost.", field="response"
        )
    model, provider = given.get("model"), given.get("provider")
    if not model and isinstance(provider, str) and requested.models:
        # A provider that is named comes before the hold's.
        own = [name for name in requested.models if _is_provider_of(name, provider)]
        if not own or len(requested.models) > len(own) == 1:
            given["model"] = model = (own or requested.models)[0]
    if isinstance(model, str) and isinstance(provider, str) and provider_of(model) != provider.lower():
        given["model"] = model = f"{provider}/{model}"
    if "response" not in given:
        return checked(Used, given)
    body = response = given.pop("response")
    is_frameworks = False
    if type(response) is not dict:
        if trace_ids := trace_ids_of(response):
            given.setdefault("trace_ids", trace_ids)
        body = {} if (is_frameworks := is_result(response)) else as_json(response, "response")
    if "usage" not in body and (batch := api_of_result(body)):
        if (answer := batch.answer_in(body)) is None:
            raise InvalidRequest("This request of a batch was not served, so it costs nothing.", field="response")
        body = answer
        given.setdefault("service_tier", "batch")
    candidates = (model,) if isinstance(model, str) and model else requested.models or ("",)
    asked = answering_model(body, candidates) if len(candidates) > 1 else candidates[0]
    provider = provider_of(asked) or provider_of(f"{provider or ''}/") or None
    name, asked_for = asked.lower().removeprefix(f"{provider}/"), None
    if demand and demand.max_output_tokens == 0:
        most_output, asked_for = 0, demand.asked_for
        if asked_for and asked_for.output_images and not demand.measured_in_bytes:
            asked_for = None  # A caller's bound does not say which pictures were drawn.
    if is_frameworks:
        is_known = model or len(requested.models) < 2  # Otherwise the result must say which candidate answered.
        reading = read_result(response, provider, name) if is_known else read_result(response, None, "")
    else:
        reading = read_response(body, provider, name, prompt_tokens, most_output, asked_for)
    if reading.reported_cost is not None and len(requested.models) > 1:
        given.setdefault("model", asked)
    if requested.service_tier and requested.service_tier.strip().lower() == "batch":
        reading.service_tier = "batch"  # The result of an OpenAI batch says that its tier is the default.
    if model:  # A model that is named has the last word on its provider.
        reading.provider = None
    return used_of(reading, **given)


def used_of(reading: Reading, **overrides: Any) -> Used:
    usage, unrated = Usage.reported(counts := reading.counts), reading.unrated
    if usage.input_tokens > counts.get("input_tokens", 0) or usage.output_tokens > counts.get("output_tokens", 0):
        unrated += (PARTS_ABOVE_TOTAL,)
    used = Used(
        usage=usage,
        estimated=reading.is_estimate,
        provider=reading.provider,
        served_model=_label(reading.served_model),
        service_tier=_label(reading.service_tier),
        provider_request_id=_label(reading.provider_request_id),
        region=_label(reading.region),
    )
    has_more = overrides or unrated or reading.other_models or reading.reported_cost is not None
    if not has_more and (used.provider is None or is_name(used.provider)):
        return used  # Each of its fields has been checked.
    unchecked = {
        "reported_cost": reading.reported_cost,
        "other_models": reading.other_models,
        "unrated": tuple(dict.fromkeys(unrated))[:_MOST_MARKS],
    }
    return checked(Used, asdict(used) | unchecked | overrides)


def has_recording(request: object) -> bool:
    """Return whether measuring a request takes so long that an event loop must leave it to a thread."""
    return request is not None and isinstance(request, dict | Mapping) and "file" in request


def reserve_command(terms: dict[str, Any]) -> tuple[Reserve, int]:
    """Return the command, and the prompt's likely size in tokens."""
    model, request = terms.pop("model", None), terms.pop("request", None)
    demand = _take(terms, _DEMAND)
    likely_prompt = demand.get("input_tokens", 0)
    if request is not None:
        model = model or as_json(request, "request").get("model")
        survey, limits_each_pass = measure_arguments(request, str(model))
        likely_prompt = likely_prompt or survey.typical_tokens
        demand = (
            survey.demand(limits_each_pass=limits_each_pass)
            | {"measured_in_bytes": "input_tokens" not in demand}
            | demand
        )
    if (usage := terms.pop("usage", None)) is not None:
        demand = {"input_tokens": 0, "max_output_tokens": None if "input_tokens" in demand else 0} | demand
        demand["besides"] = usage
        if demand["max_output_tokens"] == 0:
            demand["measured_in_bytes"] = False  # This usage is only the caller's bound.
    terms["model"], terms["demand"] = (model,) if isinstance(model, str) else model, checked(Demand, demand)
    return checked(Reserve, terms), likely_prompt


def as_arguments(operation: Operation[Any]) -> dict[str, Any]:
    """Return the arguments, as JSON, from which a server makes this operation again."""
    arguments: dict[str, Any] = msgspec.to_builtins(operation)
    counts = arguments.pop("used", None) or arguments.pop("demand", None)
    return arguments | counts if counts else arguments


def identifier(value: object, field: str) -> str:
    """Check an id that a caller gave in the named field."""
    return str(validated(_struct_of_one_id(field), **{field: value}).id)


@cache
def _struct_of_one_id(field: str) -> Any:
    return msgspec.defstruct("Identifier", [("id", Name)], rename={"id": field})


def _take(arguments: dict[str, Any], names: frozenset[str]) -> dict[str, Any]:
    """Remove the named arguments, and return those that have a value."""
    taken = {}
    for name in names.intersection(arguments):
        if (value := arguments.pop(name)) is not None:
            taken[name] = value
    return taken


def _is_provider_of(model: str, provider: str) -> bool:
    return provider_of(model) == provider.lower() or provider_of(model) == extractors.id_of(provider.lower())


def _label(value: object) -> str | None:
    """Drop a provider's odd id or name, which must not keep its call from being billed."""
    return value if value and is_name(value) else None
