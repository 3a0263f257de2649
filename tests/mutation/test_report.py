import pytest

from tests.mutation.report import report


def run(killed, survived, explained):
    fates = {("f", "slow"): "timed out", ("f", "wording"): "excluded"}
    fates |= {("f", f"k{n}"): "killed" for n in range(killed)} | {("f", f"s{n}"): "survived" for n in range(survived)}
    return report(fates, {"f": {f"s{n}" for n in range(explained)}})


def test_the_totals_keep_excluded_mutants_apart():
    lines, has_passed = run(killed=18, survived=1, explained=1)
    assert has_passed
    assert lines[0] == "21 mutants: 18 killed, 1 timed out, 1 survived, 1 excluded."


@pytest.mark.parametrize(
    ("killed", "explained", "words"),
    [(17, 1, "94.74%"), (99, 0, "Not explained: f: s0"), (99, 2, "Explained, but no survivor: f: s1")],
)
def test_a_low_score_or_an_explanation_too_few_or_too_many_fails(killed, explained, words):
    lines, has_passed = run(killed, 1, explained)
    assert not has_passed
    assert words in "\n".join(lines)
