"""A request on its way to an endpoint."""

import re
from collections.abc import Container, Mapping
from typing import Any

from tillbook.core.calls.records.stored_objects import MOST_STORED
from tillbook.errors import InvalidRequest
from tillbook.pricing.price import Used
from tillbook.pricing.usage import Usage
from tillbook.providers.endpoints.betas import measure_betas
from tillbook.providers.endpoints.effects import model_name
from tillbook.providers.endpoints.endpoint import Body, Brings, Endpoint
from tillbook.providers.endpoints.habits import DEPLOYMENT, HABITS, USUAL_HABITS, chosen_host, rules_for_model
from tillbook.providers.endpoints.survey import Survey
from tillbook.providers.wire import LONGEST_NAME, Json, as_label, is_name

_DISCOUNTED_TIERS = ("batch", "flex")
_GOOGLE = re.compile("google|gemini|vertex")


class ProviderCall:
    """A measured request. Its body is changed only to bound the answer, and to have the usage reported."""

    def __init__(
        self, provider: str, endpoint: Endpoint, path: re.Match[str], body: Body, betas: Mapping[str, str] = {}
    ) -> None:
        """Measure the prompt, which takes a while if it is large."""
        self.provider, self.endpoint, self.body = provider, endpoint, body
        self.habits = HABITS.get(provider, USUAL_HABITS)
        self.is_stream = endpoint.is_stream(path, body)
        self.end_user = as_label(user) if (user := endpoint.end_user(body)) else None
        self.hides_usage_chunk = False
        """The usage was asked for by Tillbook, and the client expects no chunk without choices."""

        self.survey = survey = Survey()
        survey.fee_per_document, survey.fee_per_tool_call = self.habits.fee_per_document, self.habits.fee_per_tool_call
        survey.has_googles_credentials = endpoint.dialect == "gemini" or _GOOGLE.search(provider) is not None
        survey.reads_any_file = survey.has_googles_credentials or self.habits.reads_any_file
        if self.habits.has_deployments and (deployment := DEPLOYMENT.search(path.string)):
            body["model"] = deployment[1]
        first = None if (given := endpoint.model(path, body)) is None else model_name(given, "model")
        measure_model(survey, first or "")
        endpoint.measure(survey, body)
        for name in survey.other_models:
            measure_model(survey, name)
        if (hosted := self.habits.has_many_hosts) and any(map(hosted.match, [first or "", *survey.other_models])):
            chosen_host(survey, None)
        for header, value in betas.items():
            measure_betas(survey, header, value)

        self.model_names = [first, *survey.other_models] if first else [*survey.other_models]
        if not (self.model_names or endpoint.is_free):
            raise InvalidRequest("model is required.", field="model")
        self.own_limit = endpoint.own_limit(survey, self.habits)
        self.least_limit = max(endpoint.least_limit, self.habits.least_limit, survey.least_limit)
        self.needs_limit = endpoint.needs_limit and not self.habits.never_needs_a_limit
        self.choices = survey.choices
        self.region: str | None = None
        """The region of the address that the call goes to."""
        self.stored_sizes: Mapping[str, int | None] = {}
        """The sizes of the stored objects that the request names, where they are known."""
        self._handed_out: dict[str, Brings] = {}

    @property
    def models(self) -> list[str]:
        return [f"{self.provider}/{name}" for name in self.model_names]

    def demand(self) -> dict[str, Any]:
        """Return the most that the call can use. A discounted tier counts only once the answer confirms it."""
        survey = self.survey
        if survey.files or survey.stored:
            survey.size_stored(self.stored_sizes)
        demand = survey.demand(limits_each_pass=self.endpoint.limits_each_pass)
        demand["max_output_tokens"], demand["region"] = self.own_limit, demand["region"] or self.region
        if demand["service_tier"] in _DISCOUNTED_TIERS:
            demand["service_tier"] = None
        return demand

    def bound(self, limit: int | None) -> None:
        self.endpoint.bound(self.body, limit, self.habits)
        self.hides_usage_chunk = self.is_stream and self.endpoint.ask_for_usage(self.body, self.habits)

    def note_stored(self, answer: Json) -> None:
        """Take the new ids in an answer, or in one event of it. Those that it only repeats are not the caller's."""
        for id, brings in self.endpoint.stored_by(answer):
            if is_name(id) and id not in self.survey.stored and len(self._handed_out) < MOST_STORED:
                self._handed_out[id] = brings

    def stored_sizes_after(self, usage: Usage | None) -> dict[str, int | None]:
        """Return the ids that the answer handed out, each with the most tokens that it can add to a later prompt."""
        return _sizes_after(self._handed_out, usage) if self._handed_out else {}

    @property
    def conversation(self) -> str | None:
        """Return the conversation that keeps the answer."""
        named = self.survey.stored
        return next((id for id in named if named[id].field == "conversation" and is_name(id)), None) if named else None


def sizes_handed_out(endpoint: Endpoint, answer: Json, used: Used, shared: Container[str]) -> dict[str, int | None]:
    """Return the new ids in an answer whose request is no longer at hand, each with its size in tokens."""
    handed_out = [(str(id), brings) for id, brings in endpoint.stored_by(answer) if is_name(id)][:MOST_STORED]
    own = {id: brings for id, brings in handed_out if id not in shared}
    return _sizes_after(own, None if used.estimated else used.usage)


def _sizes_after(handed_out: Mapping[str, Brings], usage: Usage | None) -> dict[str, int | None]:
    sizes = {}
    if usage:
        sizes = {Brings.OUTPUT: usage.output_tokens, Brings.WHOLE_CALL: usage.input_tokens + usage.output_tokens}
    return {id: sizes.get(brings) for id, brings in handed_out.items()}


def measure_model(survey: Survey, name: str) -> None:
    for rule in rules_for_model(name[:LONGEST_NAME]):
        rule(survey, name)
