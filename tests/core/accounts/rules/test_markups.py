from tillbook.core.accounts.operations import SetMarkup
from tillbook.core.earnings.records import FormerTerms


def test_former_markups_are_kept_only_when_they_change(till):
    for bps in (None, 1000, 1000, None):
        till.do(SetMarkup, markup_bps=bps)
    former = till.all(FormerTerms)
    assert sorted(str(terms.markups) for terms in former) == ["None", "{'*': 1000}"]
    assert {terms.id[:4] for terms in former} == {"trm_"}
