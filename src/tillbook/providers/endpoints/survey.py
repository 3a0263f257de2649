"""The findings of a walk through a request: its size, its limits, the stored objects it names, and what is unknown.

No tokenizer makes more than one token of a byte, so the size of the text bounds the prompt. What is not in the request
as text gets an allowance in the hold, and a worst case in the hold's ceiling.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tillbook.money.amounts import MAX_AMOUNT
from tillbook.pricing.estimate import Trait, WorstCase
from tillbook.pricing.price import OtherModel
from tillbook.pricing.usage import MAX_COUNT, Usage
from tillbook.providers.answers.estimates import tokens_in

TOKENS_PER_IMAGE = 5_000
TOKENS_PER_ATTACHMENT = 50_000
"""The allowance for a document, a sound, a film, or stored context of unknown size."""
TOKENS_FOR_TEMPLATE = 100
USUAL_TOOL_CALLS = 5
WHOLE_WINDOW = 10**9
TRAITS: tuple[Trait, ...] = ("1h", "12h", "audio", "image", "video")

_MOST_TOOL_CALLS = 10
"""The calls to allow a tool that has no limit of its own. Anthropic pauses a turn after this many."""
_TYPICAL_MEDIA_TOKENS = 1_000
_OF_STORED_CONTEXT = ("image", "audio")
_TOKENS_PAST_THE_LIMIT = 2_000
_NUMBERS = {int, float}
_MOST_NAMES, _THE_REST = 20_000, "(too many to name)"
"""Unknown things and stored ids past this number are noted under one name, which is refused like any other."""
_MOST_FILES = 100


class Unknown(NamedTuple):
    kind: str
    """The kind of thing, such as `field`, `tool type`, `input type` or `beta`."""
    name: str
    field: str
    """The top-level field, or the header, in which it was found."""


class Reference(NamedTuple):
    """A request's mention of a stored object."""

    field: str
    times_read: int
    """The number of times that the object's content becomes part of the prompt."""
    must_be_own: bool
    """The id must be this account's. If the request has the content too, it need only be no other account's."""
    is_changed: bool = False
    """The call writes to the object, as it does to its conversation."""


class Survey:
    # These defaults are shared by the many requests that leave them as they are.
    tokens_per_image = TOKENS_PER_IMAGE
    fee_per_document = fee_per_tool_call = 0
    reads_any_file = has_googles_credentials = False
    least_limit = 1
    bytes = allowed_tokens = unseen_tokens = stored_tokens = attachments = 0
    tool_calls = most_tool_calls = tokens_per_pass = further_passes = fees = most_fees = 0
    choices = price_factor = 1
    files: Sequence[tuple[str, tuple[str, ...]]] = ()
    """The stored files in the prompt, each with the traits that it may have."""
    is_background = ignores_limit = bills_every_model = draws = False
    tool_call_limit: int | None = None
    service_tier: str | None = None
    region: str | None = None
    response_format: str | None = None
    context_window: int | None = None
    most_besides: Counter[str] | None = None
    """The worst case of `besides`, if that is only an allowance."""
    tools_models: Mapping[str, tuple[Counter[str], Counter[str]]] = {}
    """The other models that tools use, each with the allowance and the worst case of one call."""

    def __init__(self) -> None:
        self.field = ""
        """The top-level field that is being read."""
        self.limits: list[int] = []
        self.other_limits: list[int] = []
        """The output limits of fallback models."""
        self.other_models: list[str] = []
        self.traits: set[str] = set()
        self.besides: Counter[str] = Counter()
        """The most that the call uses on top of its prompt and its output limit, by the units of `Usage`."""
        self.stored: dict[str, Reference] = {}
        self.unknown: dict[Unknown, None] = {}

    def add_text(self, value: object) -> None:
        """Count a value that the model may read as text, whatever it looks like."""
        if isinstance(value, str):
            self.bytes += 2 + (len(value) if value.isascii() else len(value.encode(errors="replace")))
        elif isinstance(value, (list, tuple)):
            if is_numbers(value):
                self.bytes += len(str(value)) - 2 * len(value)
            else:
                for item in value:
                    self.add_text(item)
        elif type(value) is dict or isinstance(value := plain(value), Mapping):
            for name, item in value.items():
                if item is not None:
                    self.bytes += len(str(name)) + 2
                    self.add_text(item)
        elif value is not None:
            self.bytes += len(value) if isinstance(value, bytes) else len(str(value))

    def add_unseen(self, *traits: str, allowance: int = TOKENS_PER_ATTACHMENT) -> None:
        """Count something that the provider adds to the prompt, and that could fill the context window."""
        self.traits.update(traits)
        self.attachments += 1
        self.allowed_tokens += allowance
        self.unseen_tokens = WHOLE_WINDOW

    def add_tool_loop(self, most_calls: int | None, tokens_per_call: int) -> None:
        """Count a tool that the provider runs itself. After each call, the model reads the whole prompt again."""
        self.tool_calls += most_calls or USUAL_TOOL_CALLS
        self.most_tool_calls += most_calls or _MOST_TOOL_CALLS
        self.tokens_per_pass = max(self.tokens_per_pass, tokens_per_call)

    def add_fee(self, usual: int, most: int) -> None:
        self.fees += usual
        self.most_fees += most

    def lift_window(self) -> None:
        """Note that the text is many prompts. The context window limits each of them, and not their sum."""
        self.context_window = min(MAX_COUNT, 2 * (TOKENS_FOR_TEMPLATE + self.bytes + self.allowed_tokens))

    def add_unknown(self, kind: str, name: object) -> None:
        has_room = len(self.unknown) < _MOST_NAMES
        self.unknown[Unknown(kind, str(name), self.field) if has_room else Unknown("field", _THE_REST, "")] = None

    def add_stored(self, id: object, *, is_read: bool, must_be_own: bool = True, is_changed: bool = False) -> None:
        if len(self.stored) >= _MOST_NAMES and str(id) not in self.stored:
            id, must_be_own = _THE_REST, True
        earlier = self.stored.get(str(id)) or Reference(self.field, 0, must_be_own=False)
        self.stored[str(id)] = Reference(
            earlier.field if earlier.is_changed else self.field,
            earlier.times_read + is_read,
            must_be_own or earlier.must_be_own,
            is_changed or earlier.is_changed,
        )

    def add_file(self, id: str, traits: tuple[str, ...]) -> None:
        """Note a stored file, which is counted once its size has been looked up."""
        if len(self.files) < _MOST_FILES:
            self.files = (*self.files, (id, traits))
        else:
            self.add_unseen(*traits)

    def size_stored(self, sizes: Mapping[str, int | None]) -> None:
        """Count the stored objects that the prompt takes in, by the sizes that are known."""
        for file, traits in self.files:
            if size := sizes.get(file):
                self.allowed_tokens += size
                self.attachments += 1
            else:
                self.add_unseen(*traits)
        read = {id: reference.times_read for id, reference in self.stored.items() if reference.times_read}
        if tokens := sum((sizes.get(id) or 0) * times for id, times in read.items()):
            self.allowed_tokens += tokens
            self.stored_tokens = tokens
            self.traits.update(_OF_STORED_CONTEXT)
        if None in map(sizes.get, read):
            self.add_unseen(*_OF_STORED_CONTEXT)

    @property
    def typical_tokens(self) -> int:
        """Return what the prompt probably comes to, for a call whose usage is never reported."""
        return tokens_in(self.bytes) + self.attachments * _TYPICAL_MEDIA_TOKENS + self.stored_tokens

    def demand(self, *, limits_each_pass: bool) -> dict[str, Any]:
        """Return the fields of a `Demand`. If the limit is for each pass, a tool loop may use it many times."""
        tool_calls = self.tool_calls and (self.tool_call_limit or self.tool_calls)
        besides = self.besides + Counter(output_tokens=_TOKENS_PAST_THE_LIMIT) if self.ignores_limit else self.besides
        demand: dict[str, Any] = {
            "input_tokens": min(MAX_COUNT, TOKENS_FOR_TEMPLATE + self.bytes + self.allowed_tokens),
            "max_output_tokens": max(self.limits + self.other_limits) if self.limits else None,
            "choices": self.choices,
            "tool_calls": tool_calls,
            "service_tier": self.service_tier,
            "region": self.region,
            "without": tuple(trait for trait in TRAITS if trait not in self.traits) if self.traits else TRAITS,
            "measured_in_bytes": True,
            "context_window": self.context_window,
            "besides": Usage.reported(besides) if besides else None,
            "fees": self.fees or (self.fee_per_tool_call if tool_calls else 0),
            "bills_every_model": self.bills_every_model,
            "worst_case": self._worst_case(limits_each_pass),
        }
        if self.tools_models:
            demand["other_models"] = tuple(_times(1, name, usual) for name, (usual, _) in self.tools_models.items())
        return demand

    def _worst_case(self, limits_each_pass: bool) -> WorstCase | None:
        tool_calls = self.most_tool_calls and (self.tool_call_limit or self.most_tool_calls)
        passes = 1 + tool_calls + self.further_passes
        may_be_more = self.unseen_tokens or self.ignores_limit or self.most_fees or self.most_besides
        if passes == self.price_factor == 1 and not may_be_more:
            return None
        return WorstCase(
            input_tokens=self.unseen_tokens,
            passes=passes,
            tokens_per_pass=self.tokens_per_pass,
            outputs=passes if limits_each_pass else 1 + self.further_passes,
            ignores_limit=self.ignores_limit,
            tool_calls=tool_calls,
            fees=min(MAX_AMOUNT, self.most_fees + tool_calls * self.fee_per_tool_call),
            price_factor=self.price_factor,
            besides=Usage.reported(self.most_besides) if self.most_besides else None,
            other_models=tuple(_times(tool_calls, name, most) for name, (_, most) in self.tools_models.items()),
        )


def _times(calls: int, model: str, counts: Counter[str]) -> OtherModel:
    return OtherModel(model, Usage.reported({unit: min(MAX_COUNT, calls * n) for unit, n in counts.items()}))


def is_numbers(values: list[Any] | tuple[Any, ...]) -> bool:
    """Return whether a list has only numbers. A prompt can be millions of them, which must not be read one by one."""
    return bool(values) and type(values[0]) in _NUMBERS and set(map(type, values)) <= _NUMBERS


def plain(value: object) -> object:
    """Return an SDK's object as its fields, and a class that describes an answer as its schema."""
    if isinstance(value, type):
        return value.model_json_schema() if hasattr(value, "model_json_schema") else value
    if dump := getattr(value, "model_dump", None):
        return dump(exclude_none=True, warnings=False)
    return None if type(value).__name__ in ("Omit", "NotGiven") else value  # These mark an argument that is not sent.
