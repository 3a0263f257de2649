"""`--json` leaves out the fields that only the rules use."""


def test_json_has_no_bookkeeping_fields(tillbook, acme):
    hold = acme.reserve("acme", amount=5)
    [listed] = tillbook.json("holds acme")
    assert listed["amount"] == 5
    assert "settling" not in listed

    shown = tillbook.json(f"explain {acme.settle(hold.id, amount=3).id}")
    assert shown["amount"] == 3
    assert shown.keys().isdisjoint({"digest", "draws"})
