import pytest

from tests.support import MINI, chat_response, journal
from tillbook import AccountPaused, InsufficientCredit, InvalidRequest, Usage, usd


@pytest.mark.sqlite_is_enough
def test_creating_an_account_again_changes_nothing(funded):
    again = funded.create_account("acme", credit_limit=usd(99))
    assert (again.replayed, again.credit_limit, funded.balance("acme").balance) == (True, 0, usd(10))


@pytest.mark.sqlite_is_enough
def test_a_prepaid_account_admits_exactly_its_balance(funded):
    funded.reserve("acme", amount=usd(10))
    with pytest.raises(InsufficientCredit) as refusal:
        funded.reserve("acme", amount=1)
    assert (refusal.value.required, refusal.value.available, refusal.value.retryable) == (1, 0, True)


@pytest.mark.sqlite_is_enough
def test_a_refusal_is_final_when_closing_holds_would_not_help(funded):
    with pytest.raises(InsufficientCredit, match=r"\$10\.00 available, and this needs \$11\.00") as refusal:
        funded.reserve("acme", amount=usd(11))
    assert not refusal.value.retryable


@pytest.mark.sqlite_is_enough
def test_a_credit_limit_lets_the_balance_go_that_far_below_zero(ledger):
    ledger.set_credit_limit("acme", usd(5))
    ledger.charge("acme", amount=usd(5))
    with pytest.raises(InsufficientCredit):
        ledger.charge("acme", amount=1)
    balance = ledger.balance("acme")
    assert (balance.balance, balance.available, balance.debt) == (-usd(5), 0, usd(5))


@pytest.mark.sqlite_is_enough
def test_an_unlimited_account_is_never_refused_for_credit(ledger):
    ledger.create_account("big", credit_limit="unlimited")
    ledger.settle(ledger.reserve("big", amount=usd(1000)).id, amount=usd(900))
    assert (ledger.balance("big").balance, ledger.balance("big").available) == (-usd(900), None)


@pytest.mark.sqlite_is_enough
def test_a_paused_account_starts_no_call_and_loses_none(funded):
    hold = funded.reserve("acme", amount=usd(1))
    funded.pause("acme")
    for start in (funded.reserve, funded.charge):
        with pytest.raises(AccountPaused):
            start("acme", amount=1)
    funded.settle(hold.id, amount=usd(1))
    funded.record("acme", amount=usd(2))
    funded.resume("acme")
    funded.charge("acme", amount=usd(3))
    assert funded.balance("acme").balance == usd(4)


def test_a_refused_charge_leaves_nothing_and_a_record_is_never_refused(ledger):
    with pytest.raises(InsufficientCredit):
        ledger.charge("acme", model=MINI, response=chat_response())
    assert list(ledger.charges("acme")) == []
    ledger.record("acme", model=MINI, response=chat_response())
    assert journal(ledger) == [("charge", -2100)]


@pytest.mark.parametrize("config", [{"pricing": {"markup_bps": 1000}}])
def test_a_cost_alone_is_marked_up_and_an_amount_is_final(funded):
    charges = [funded.charge("acme", **used) for used in ({"cost": 100}, {"amount": 100}, {"amount": 7, "cost": 5})]
    assert [(charge.amount, charge.cost) for charge in charges] == [(110, 100), (100, 0), (7, 5)]


def test_a_charge_keeps_its_labels_and_explains_its_price(funded):
    labels = {"user": "Zoë", "feature": "chat", "run": "r1", "request_id": "req", "metadata": {"a": [1, None]}}
    hold = funded.reserve("acme", model=MINI, input_tokens=10_000, max_output_tokens=2000, **labels)
    charge = funded.settle(hold.id, response=chat_response(id="chatcmpl-1"))

    assert funded.get_charge(hold.id) == charge == next(funded.charges("acme", request_id="req"))
    assert {name: getattr(charge, name) for name in labels} == labels
    assert (charge.provider_request_id, charge.usage) == ("chatcmpl-1", Usage(input_tokens=10_000, output_tokens=1000))
    assert [(line.unit, line.quantity, line.rate, line.amount) for line in charge.lines] == [
        ("input_tokens", 10_000, 150_000, 1500),
        ("output_tokens", 1000, 600_000, 600),
    ]


@pytest.mark.sqlite_is_enough
def test_entries_carry_their_sequence_running_balance_and_both_times(funded, clock):
    hold = funded.reserve("acme", amount=usd(3))
    clock.advance(minutes=1)
    funded.settle(hold.id, amount=usd(2))
    _, entry = funded.entries("acme")
    assert (entry.sequence, entry.amount, entry.balance_after) == (2, -usd(2), usd(8))
    assert (entry.occurred_at, entry.booked_at) == (hold.placed_at, clock.now)


def test_lists_run_past_one_page(funded):
    for _ in range(501):
        funded.charge("acme", amount=1)
    assert [entry.sequence for entry in funded.entries("acme")] == list(range(1, 503))
    assert len({charge.id for charge in funded.charges("acme")}) == 501


@pytest.mark.parametrize("name", ["a/b", "a b?c=d#e", "100%", "..", "顧客", "x'; drop table accounts; --", "é" * 255])
@pytest.mark.every_case_on_postgres
def test_an_id_is_any_text(ledger, name):
    ledger.create_account(name)
    ledger.grant(name, 5, reason=name)
    assert (ledger.balance(name).balance, next(ledger.entries(name)).reason) == (5, name)
    assert {account.id for account in ledger.accounts()} == {"acme", name}


def test_an_account_keeps_its_details_until_they_are_changed_or_cleared(ledger):
    def details():
        account = ledger.get_account("bolt")
        return account.name, account.email, account.metadata

    ledger.create_account("bolt", name="Bolt Ltd", email="pay@bolt.example", metadata={"crm": 7, "tier": "a"})
    assert details() == ("Bolt Ltd", "pay@bolt.example", {"crm": 7, "tier": "a"})
    ledger.update_account("bolt", metadata={"crm": 8}, clear=["email"])
    for field, value in (("email", "a@b, c@d"), ("metadata", {"a": "x" * 2048}), ("clear", ["paused"])):
        with pytest.raises(InvalidRequest) as refusal:
            ledger.update_account("bolt", name="Other", **{field: value})
        assert refusal.value.field == field
    assert details() == ("Bolt Ltd", None, {"crm": 8})
