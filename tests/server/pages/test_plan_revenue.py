from tillbook import usd
from tillbook.web.kit.formats import money


def test_the_overview_has_revenue_with_plan_credit_at_what_was_paid(world):
    ledger, account = world.ledger, world.name()
    ledger.create_account(account)
    plan = ledger.set_plan(world.name(), price=usd(20), credit=usd(38))
    ledger.subscribe(account, plan.id, payment_id=world.name())
    before = ledger.trial_balance().revenue
    ledger.charge(account, amount=usd(19), cost=usd(12))
    page = world.operator().http.get("/console").text
    assert money(before + usd(10)) in page.partition("Revenue to date")[2].partition("Margin to date")[0]
