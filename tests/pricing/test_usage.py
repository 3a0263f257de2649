import pytest

from tillbook import InvalidRequest, Usage


@pytest.mark.parametrize(
    ("counts", "field", "message"),
    [
        (
            {"cache_read_tokens": 1},
            "input_tokens",
            "cache_read_tokens (1) is part of input_tokens (0), so it cannot be larger.",
        ),
        (
            {"input_tokens": 5, "cache_read_tokens": 3, "cache_write_tokens": 3},
            "input_tokens",
            "cache_read_tokens + cache_write_tokens (6) is part of input_tokens (5), so it cannot be larger.",
        ),
        ({"input_annotated_document_pages": 1}, "input_document_pages", "input_annotated_document_pages (1) is part"),
        ({"web_searches": -1}, "web_searches", "web_searches must be an integer from 0 to 10^12, not -1."),
        ({"web_searches": 10**12 + 1}, "web_searches", "web_searches must be an integer from 0 to 10^12"),
        ({"web_searches": True}, "web_searches", "web_searches must be an integer"),
        ({"web_searches": object()}, "usage", "Usage counts must be plain integers"),
    ],
)
def test_counts_are_whole_and_parts_fit_their_total(counts, field, message):
    with pytest.raises(InvalidRequest) as refusal:
        Usage(**counts)
    assert refusal.value.field == field
    assert str(refusal.value).startswith(message)


def test_parts_of_different_kinds_may_overlap():
    counts = {"input_tokens": 10**12, "input_audio_tokens": 10**12, "cache_read_tokens": 10**12}
    assert Usage(**counts).counts() == counts
    assert Usage.reported(counts | {"input_tokens": 0}) == Usage(**counts)


def test_a_providers_total_grows_to_hold_its_parts():
    parts = {"cache_write_1h_tokens": 3, "cache_read_tokens": 2, "output_tokens": 7}
    assert Usage.reported({"input_tokens": 0} | parts) == Usage(input_tokens=5, cache_write_tokens=3, **parts)
    with pytest.raises(InvalidRequest, match="not -1"):
        Usage.reported({"input_tokens": -1, "cache_read_tokens": 2})
