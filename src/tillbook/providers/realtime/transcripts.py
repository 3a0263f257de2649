"""The transcripts of a user's speech in OpenAI's Realtime. Another model writes them, and is billed for each."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

from tillbook.money.amounts import divide_up
from tillbook.pricing import recordings
from tillbook.pricing.estimate import Demand
from tillbook.pricing.usage import MAX_COUNT, Usage
from tillbook.providers.answers.estimates import tokens_in
from tillbook.providers.realtime.turns import SOUND_NOT_TOLD_APART, Work, rounded_up
from tillbook.providers.wire import Json, Reading, part

_SECONDS_STEP = 30
_TOKENS_HEARD, _MOST_TOKENS_HEARD, _MOST_TOKENS_WRITTEN = 10, 40, 10
"""The tokens for a second of speech."""


@dataclass(eq=False, repr=False)
class Transcript(Work):
    milliseconds: int = 0

    def demand(self) -> Demand:
        """Bound it in seconds and in tokens, since a model is priced by either."""
        seconds = rounded_up(self._seconds, _SECONDS_STEP)
        return Demand(
            input_tokens=seconds * _MOST_TOKENS_HEARD,
            max_output_tokens=seconds * _MOST_TOKENS_WRITTEN,
            besides=Usage(audio_seconds=seconds, input_audio_seconds=seconds),
        )

    def guess(self) -> dict[str, int]:
        heard = self._seconds * _TOKENS_HEARD
        tokens = {"input_tokens": heard, "input_audio_tokens": heard, "output_tokens": tokens_in(self.text_bytes)}
        return tokens | dict.fromkeys(recordings.SECONDS, self._seconds)

    @property
    def _seconds(self) -> int:
        return max(1, divide_up(self.milliseconds, 1000))


class Transcripts:
    def __init__(self, provider: str) -> None:
        self._provider = provider
        self._model: str | None = None
        self._last_model: str | None = None
        """The model of a transcript that ends after transcription has been turned off."""
        self._of_buffer: Transcript | None = None
        """The transcript of the sound that is not committed yet. Some models write it as they listen."""
        self._committed: dict[str, Transcript] = {}

    def work(self) -> Iterator[Work]:
        yield from self._committed.values()
        if self._of_buffer:
            yield self._of_buffer

    def use(self, model: str | None) -> list[Work]:
        """Take the session's transcription model, and return what its change ends."""
        earlier, self._model, self._last_model = self._model, model, model or self._last_model
        return self.cleared() if model != earlier else []

    def buffered(self, milliseconds: int) -> None:
        if self._model and milliseconds:
            self._of_buffer = self._of_buffer or Transcript(self._model)
            self._of_buffer.milliseconds = milliseconds

    def cleared(self) -> list[Work]:
        transcript, self._of_buffer = self._of_buffer, None
        return [transcript] if transcript else []

    def committed(self, item: str, milliseconds: int) -> None:
        if self._model and item not in self._committed:
            transcript, self._of_buffer = self._of_buffer or Transcript(self._model), None
            transcript.id, transcript.milliseconds, transcript.has_begun = item, milliseconds, True
            self._committed[item] = transcript

    def received(self, stage: str, event: Json) -> list[Work]:
        item = str(event.get("item_id"))
        if stage == "delta" and (transcript := self._committed.get(item) or self._of_buffer):
            transcript.has_begun = True
            transcript.text_bytes += len(str(event.get("delta")))
        if stage not in ("completed", "failed"):
            return []
        if (transcript := self._committed.pop(item, None)) is None:
            if not self._last_model:
                return []
            transcript = Transcript(self._last_model, item)
        transcript.text_bytes = max(transcript.text_bytes, len(str(event.get("transcript") or "")))
        transcript.read_usage({"usage": (usage := part(event, "usage"))}, self._provider)
        if isinstance(seconds := usage.get("seconds"), int | float) and 0 <= seconds <= MAX_COUNT:
            transcript.reported = Reading(counts=dict.fromkeys(recordings.SECONDS, ceil(seconds)))
        elif (reading := transcript.reported) and not part(usage, "input_token_details"):
            reading.counts["input_audio_tokens"] = reading.counts.get("input_tokens", 0)
            reading.unrated += (SOUND_NOT_TOLD_APART,)
        transcript.is_free |= stage == "failed" and not transcript.has_output
        return [transcript]
