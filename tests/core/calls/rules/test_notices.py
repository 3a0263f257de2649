from tests.in_memory.till import DAY, HOUR, MINUTE, has
from tests.wording import naming
from tillbook.core.calls.operations.notices import NoteProviderTrouble, NoteRefusedField
from tillbook.reviews.records import Review


def test_accounts_share_one_item_for_each_refused_field(till):
    for account, name in [("acme", "odd"), ("ann", "odd"), ("ann", "other")]:
        till.do(NoteRefusedField, account=account, provider="p", kind="field", name=name)
    assert sorted(review.about for review in till.all(Review)) == ["p: odd", "p: other"]
    has(till.one(Review, about="p: odd"), kind="refused_field", message=naming("field", "'odd'", "[providers.p]"))


def test_a_providers_trouble_is_an_event_each_hour_and_an_item_each_day(till):
    counts = []
    for pause, trouble in [(MINUTE, "key"), (MINUTE, "key"), (HOUR, "key"), (MINUTE, "quota"), (DAY, "key")]:
        till.wait(pause)
        review = till.do(NoteProviderTrouble, account="", provider="p", trouble=trouble, message="No.")
        counts.append((len(till.events("provider.refusing")), len(till.all(Review))))
    assert counts == [(1, 1), (1, 1), (2, 1), (3, 2), (4, 3)]
    has(review, kind="provider_trouble", about="p", message="No.")
    assert till.events("provider.refusing")[0] == {"account": None, "message": "No."}
