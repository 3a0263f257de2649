"""The digests by which `record` knows a response that is billed already."""

from collections import Counter

from msgspec.structs import replace

from tillbook.core.calls.rules.billing import usage_digest
from tillbook.pricing.models import provider_of
from tillbook.pricing.price import Used
from tillbook.pricing.usage import Usage

_CACHE_HITS_WERE_READ = ("", "openai", "azure", "anthropic", "google", "groq", "deepseek", "openrouter")


def digests_of(used: Used) -> list[int]:
    """Return the usage's own digest, and then those that release 0.1.0 made of the counts that it could read."""
    digests = [usage_digest(used)]
    if usage := used.usage:
        read_then = replace(usage, code_executions=0, cache_write_12h_tokens=0)
        if (provider_of(used.model) or used.provider or "") not in _CACHE_HITS_WERE_READ:
            read_then = replace(read_then, cache_read_tokens=0)
        if read_then != usage:
            digests.append(usage_digest(Used(usage=read_then)))
        if usage.output_image_tokens == usage.output_tokens > 0:  # 0.1.0 read output that is not split as text.
            digests.append(usage_digest(Used(usage=replace(read_then, output_image_tokens=0))))
        if used.other_models:  # 0.1.0 read only the sum over all models of Groq's compound systems.
            total = sum((Counter(other.usage.counts()) for other in used.other_models), Counter(usage.counts()))
            sums = {unit: total[unit] for unit in ("input_tokens", "output_tokens")}
            digests.append(usage_digest(Used(usage=Usage.reported(sums))))
    return digests
