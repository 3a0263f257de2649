"""The digests by which a response that is billed already is known again."""

from collections import Counter

from msgspec.structs import replace

from tillbook.core.calls.records.calls import CHARGES, HOLDS, charge_id_of, hold_id_of
from tillbook.core.calls.rules.billing import usage_digest
from tillbook.engine.loaded import LoadedAccount
from tillbook.pricing import pictures
from tillbook.pricing.models import provider_of
from tillbook.pricing.price import Used
from tillbook.pricing.usage import TOTALS_OF, Usage

_CACHE_HITS_WERE_READ = ("", "openai", "azure", "anthropic", "google", "groq", "deepseek", "openrouter")


def digests_of(used: Used) -> list[int]:
    return list(map(usage_digest, readings_of(used)))


def readings_of(used: Used) -> list[Used]:
    """Return what was used, and then the readings that release 0.1.0 may have made of the same response."""
    readings = [used]
    if usage := used.usage:
        unread = ["code_executions", "cache_write_12h_tokens"]
        if (provider_of(used.model) or used.provider or "") not in _CACHE_HITS_WERE_READ:
            unread.append("cache_read_tokens")
        if usage.output_images and usage.output_tokens:
            unread.append("output_images")
            used = replace(used, unrated=tuple(name for name in used.unrated if name != pictures.UNKNOWN_KIND))
        if usage.input_audio_seconds and not usage.input_tokens:
            unread.append("input_audio_seconds")
        if (read_then := _without(usage, unread)) is not usage:
            readings.append(replace(used, usage=read_then))
        if usage.output_image_tokens == usage.output_tokens > 0:  # 0.1.0 read output that is not split as text.
            readings.append(replace(used, usage=_without(read_then, ["output_image_tokens"])))
        if used.other_models:  # 0.1.0 read only the sum over all models of Groq's compound systems.
            total = sum((Counter(other.usage.counts()) for other in used.other_models), Counter(usage.counts()))
            sums = {unit: total[unit] for unit in ("input_tokens", "output_tokens")}
            readings.append(replace(used, usage=Usage.reported(sums), other_models=()))
    return readings


def readings_for_call(account: LoadedAccount, call_id: str, used: Used) -> list[Used]:
    """Return the readings of a settle's or a correction's usage, which may have got its model from the call."""
    forms = filter(None, (used, _without_the_held_model(account, call_id, used)))
    return [reading for form in forms for reading in readings_of(form)]


def _without_the_held_model(account: LoadedAccount, call_id: str, used: Used) -> Used | None:
    """Return the usage as release 0.1.0 digested it, if that differs.

    A `provider=` alone now brings the held model with it, and the digests that 0.1.0 stored lack that model.
    """
    if not (used.provider and (model := used.model)):
        return None
    call = account[HOLDS].get(hold_id_of(call_id)) or account[CHARGES].get(charge_id_of(call_id))
    held = [call.model, *(getattr(call, "alternatives", None) or ())] if call and call.model else []
    own = [name for name in held if provider_of(name) == provider_of(model)]
    is_implied = own == [model] or any(model == f"{used.provider}/{name}" for name in held)
    return replace(used, model=None) if is_implied else None


def _without(usage: Usage, units: list[str]) -> Usage:
    """Take these units out of the usage, with their parts."""
    for unit in units:
        if getattr(usage, unit):
            parts = [part for part in usage.counts() if unit in TOTALS_OF[part]]
            usage = replace(usage, **dict.fromkeys([unit, *parts], 0))
    return usage
