"""A response that release 0.1.0 billed with fewer details is not billed again when a log is recorded twice."""

import pytest

from tillbook import Usage

TOTALS = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
HALF = {"prompt_tokens": 500, "completion_tokens": 50, "total_tokens": 550}
SMALL, LARGE = "llama-3.1-8b-instant", "llama-3.3-70b-versatile"
CONTAINER = {"type": "code_interpreter_call", "container_id": "cntr_new"}


@pytest.mark.sqlite_is_enough
@pytest.mark.parametrize(
    ("model", "response"),
    [
        ("mistral/codestral-2508", {"usage": TOTALS | {"num_cached_tokens": 800}}),
        ("moonshotai/kimi-k2.5", {"usage": TOTALS | {"cached_tokens": 800}}),
        ("openai/gpt-4o", {"usage": {"input_tokens": 1000, "output_tokens": 100}, "output": [CONTAINER]}),
        (
            f"groq/{LARGE}",
            {
                "usage": TOTALS,
                "usage_breakdown": {"models": [{"model": name, "usage": HALF} for name in (SMALL, LARGE)]},
            },
        ),
    ],
)
def test_the_earlier_charge_is_recognized(funded, model, response):
    as_read_then = Usage(input_tokens=1000, output_tokens=100)
    earlier = funded.record("acme", model=model, usage=as_read_then, provider_request_id="call-1")
    again, other = (funded.record("acme", model=model, response=response | {"id": id}) for id in ("call-1", "call-2"))
    assert (again.id, again.replayed, other.replayed) == (earlier.id, True, False)
    assert other.usage != as_read_then
