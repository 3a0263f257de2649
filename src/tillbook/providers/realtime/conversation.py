"""What the conversations of all providers share: a prompt that grows, and turns that each read the whole of it."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from tillbook.money.amounts import divide_up
from tillbook.pricing.estimate import Demand, WorstCase
from tillbook.pricing.usage import MAX_COUNT, Usage
from tillbook.providers.answers.estimates import tokens_in
from tillbook.providers.endpoints.endpoint import Body, Endpoint
from tillbook.providers.endpoints.survey import TRAITS, WHOLE_WINDOW, Survey
from tillbook.providers.realtime.turns import Prompt, Work, output_counts, rounded_up
from tillbook.providers.wire import Json, Reading

USUAL_SLICE = 1024
"""The output that a turn with no limit holds at first. It is about 45 seconds of speech."""

_PROVIDERS_INSTRUCTIONS = 600
_PROMPT_STEP, _LISTENING_STEP = 512, 32_768
_SLICES_OF_SPEECH, _SLICES_OF_THOUGHT = 4, 32
"""The longest answers of a model that never thinks, and of any other."""
_NEVER_THINKS = re.compile(r"gpt-(?:4o-.*|realtime(?:-mini|-1\.5)?(?:-\d{4}-\d\d-\d\d)?)")
_TOKENS_PER_ATTACHMENT = 300


class Socket(Endpoint):
    """A WebSocket endpoint. Each event of a client is measured as a request with the fields `model` and `event`."""

    method = "GET"
    query_names: ClassVar[frozenset[str]] = frozenset()
    """The names that the address's query may have, besides the customer's key."""


class Conversation:
    """One session, followed through the events of both sides. It keeps sizes, and no words or sound."""

    endpoint: ClassVar[Socket]
    caches_prompts: ClassVar[bool] = False
    output_bytes_per_token: int

    def __init__(self, provider: str, model: str, slice_tokens: int | None) -> None:
        self.provider, self.model = provider, model
        self.slice_tokens = slice_tokens
        self.limit: int | None = None
        """The session's own limit on the output of a turn."""
        self.choices = 1
        self.prompt = Prompt(_PROVIDERS_INSTRUCTIONS)
        self.traits: set[str] = set()
        self.has_unseen_parts = False
        self.tools = Survey()
        """The survey of the tools that the provider runs in a loop."""
        self.handed_out: list[str] = []
        """The ids of stored objects that the provider has handed out, and that nobody has noted yet."""

    @classmethod
    def model_in(cls, query: Mapping[str, str], first_event: Json | None) -> str | None:
        """Return the session's model, or `None` if the client's first event is needed for that."""
        raise NotImplementedError

    def check(self, event: Json) -> None:
        """Refuse a client's event that this session cannot bill."""

    def sent(self, event: Body, survey: Survey) -> Work | None:
        """Take a client's event. If it asks for work that `withdraw` can take back, return that work."""
        raise NotImplementedError

    def withdraw(self, work: Work) -> None:
        raise NotImplementedError

    def received(self, event: Json) -> list[Work]:
        """Take a provider's event, and return the work that it ends."""
        raise NotImplementedError

    def shown(self, event: Json, data: bytes) -> bytes | None:
        """Return what the client gets for a provider's event, whose bytes are `data`."""
        return data

    def work(self) -> Iterator[Work]:
        """Yield all that needs a hold: what is running, what was asked for, and what may begin by itself."""
        raise NotImplementedError

    def cancellations(self) -> list[dict[str, Any]]:
        """Return the events that make the provider end its turns and report their usage. Each is returned once."""
        raise NotImplementedError

    def finish(self) -> None:
        """Note that nothing more will be heard from the provider."""

    def size_of(self, survey: Survey) -> Prompt:
        """Return what a measured event adds to a prompt, and note its kinds of content."""
        self.traits |= survey.traits.intersection(TRAITS)
        self.has_unseen_parts |= survey.unseen_tokens > 0
        likely = tokens_in(survey.bytes) + survey.attachments * _TOKENS_PER_ATTACHMENT + survey.stored_tokens
        return Prompt(survey.bytes + survey.allowed_tokens, Counter(input_tokens=likely))

    def add_sound(self, *, most: int = 0, likely: int = 0) -> None:
        self.traits.add("audio")
        self.prompt += Prompt(most, Counter(input_tokens=likely, input_audio_tokens=likely))

    def learn_from(self, turn: "Turn") -> None:
        """Replace the bound on what a turn read by the provider's count, and add the answer to the conversation."""
        counts = Counter(turn.reading().counts)
        if turn.reported and turn.read is not None and turn.reads_conversation:
            self.prompt = self._as_read_again(turn.reported) + (self.prompt - turn.read)
        written = Counter(input_tokens=counts["output_tokens"], input_audio_tokens=counts["output_audio_tokens"])
        self.prompt += Prompt(counts["output_tokens"], written)
        if counts["output_audio_tokens"] or counts["input_audio_tokens"]:
            self.traits.add("audio")

    def _as_read_again(self, reading: Reading) -> Prompt:
        counts = Counter(reading.counts)
        likely = Counter(input_tokens=counts["input_tokens"], input_audio_tokens=counts["input_audio_tokens"])
        if self.caches_prompts:
            likely.update(
                cache_read_tokens=likely["input_tokens"], cache_audio_read_tokens=likely["input_audio_tokens"]
            )
        return Prompt(counts["input_tokens"], likely)


@dataclass(eq=False, repr=False, kw_only=True)
class Turn(Work):
    """One answer of the model."""

    conversation: Conversation
    read: Prompt | None = None
    """The conversation as it stood when the turn was asked for or began."""
    extra: Prompt = field(default_factory=Prompt)
    """What only this turn reads, such as its own instructions."""
    reads_conversation: bool = True
    """Its prompt is the whole conversation and nothing else, so its usage says how large that is."""
    times_read: int = 1
    listened: int = 0
    """The tokens of sound that are billed even if they pass the context window."""
    limit: int | None = None
    has_own_limit: bool = False
    """Its `limit` replaces the session's, even if that is none."""
    sound_bytes: int = 0
    bytes_per_token: int | None = None
    """The density of its sound, if that may differ from the session's."""

    def begin(self) -> None:
        self.has_begun = True
        if self.read is None:
            self.read = self.conversation.prompt

    @property
    def has_output(self) -> bool:
        return self.text_bytes + self.sound_bytes > 0

    @property
    def may_think(self) -> bool:
        return not _NEVER_THINKS.fullmatch(self.model)

    def guess(self) -> dict[str, int]:
        prompt = (self.read or self.conversation.prompt) + self.extra
        return dict(prompt.likely + self._written()) or {"input_tokens": 1}

    def demand(self) -> Demand:
        session, tools = self.conversation, self.conversation.tools
        # What is sent during a turn counts too, since the turn that interrupts it begins before it has a hold.
        prompt = min(MAX_COUNT, rounded_up(session.prompt.most + self.extra.most, _PROMPT_STEP))
        step, limit = session.slice_tokens or USUAL_SLICE, self.limit if self.has_own_limit else session.limit
        written = self._written()["output_tokens"]
        is_within_limit = limit and written <= limit and not session.slice_tokens
        output = limit if limit and is_within_limit else rounded_up(written + step // 2, step)
        again = min(MAX_COUNT, prompt * (self.times_read - 1) + self.listened - self.listened % _LISTENING_STEP)
        # No slice can follow thoughts, or an answer that waits unread behind a slow client.
        slices = 1 if limit or session.slice_tokens else _SLICES_OF_THOUGHT if self.may_think else _SLICES_OF_SPEECH
        worst = None
        if slices > 1 or session.has_unseen_parts or tools.most_tool_calls:
            worst = WorstCase(
                input_tokens=WHOLE_WINDOW if session.has_unseen_parts else 0,
                passes=1 + tools.most_tool_calls,
                tokens_per_pass=tools.tokens_per_pass,
                outputs=slices,
                tool_calls=tools.most_tool_calls,
            )
        return Demand(
            input_tokens=prompt,
            max_output_tokens=min(MAX_COUNT, output),
            choices=session.choices,
            tool_calls=tools.tool_calls,
            without=tuple(trait for trait in TRAITS if trait not in session.traits),
            measured_in_bytes=True,
            besides=Usage(input_tokens=again) if again else None,
            worst_case=worst,
        )

    def _written(self) -> Counter[str]:
        density = self.bytes_per_token or self.conversation.output_bytes_per_token
        return output_counts(self.text_bytes, divide_up(self.sound_bytes, density))
