import asyncio
import json
from datetime import UTC, datetime, timedelta
from itertools import count

import msgspec
import pytest
from msgspec.structs import replace

from tests.payments.rails.stand_ins.routable import COMPANY, RoutableStandIn, event, signed
from tests.support import NOON
from tillbook import usd
from tillbook.creators.records import Payout
from tillbook.errors import InvalidRequest, Outage, Refusal, Unauthorized, Unavailable
from tillbook.payments.rails.routable.rail import Routable, Settings
from tillbook.payments.records.facts import PayoutSeen

ID = "pay_0123456789abcdef0"
CREATE, LOOK_UP = ("POST", "/v1/payables"), ("GET", "/v1/payables")


@pytest.fixture
def routable():
    with RoutableStandIn().running() as stand_in:
        yield stand_in


def client(routable, mark="abc123", **settings):
    rail = Routable(msgspec.convert(routable.settings() | settings, Settings))
    rail.mark = mark
    return rail


def register(routable, account="alice", mark="abc123", **given):
    details = {"name": "Alice van Dam", "email": "alice@example.com", "is_business": False, "country": "us"}
    return asyncio.run(client(routable, mark).register(account, **details | given))


def invite(routable, payee, return_url=None):
    return asyncio.run(client(routable).invite(payee, return_url))[0].url


def send(routable, payout, **settings):
    rail = client(routable, **settings)
    return asyncio.run(rail.find(payout)) or asyncio.run(rail.send(payout))


def read(routable, webhook, **settings):
    return asyncio.run(client(routable, **settings).read_webhook(*webhook))


def answer(routable, request, status, times=range(100)):
    """Answers those of such requests that `times` numbers, without carrying them out."""
    turns = count()
    routable.before = lambda *seen: status if seen == request and next(turns) in times else None


@pytest.fixture
def payout(routable):
    payee = register(routable)
    routable.complete_onboarding(invite(routable, payee))
    return Payout(
        id=ID, account="alice", method="routable", amount=usd("1,150.05"), state="pending", payee=payee,
        created_at=NOON,
    )  # fmt: skip


def test_the_minimum_is_in_dollars(routable):
    assert client(routable).min_amount == usd("100")
    assert client(routable, min_amount="2.50").min_amount == usd("2.50")
    with pytest.raises(InvalidRequest, match=r"rails\.routable\.min_amount"):
        client(routable, min_amount="a lot")


@pytest.mark.parametrize("setting", [{"api_token": "two\nlines"}, {"base_url": "routable"}, {"company_id": ""}])
def test_a_bad_setting_is_named(routable, setting):
    with pytest.raises(msgspec.ValidationError, match=next(iter(setting))):
        client(routable, **setting)


@pytest.mark.parametrize("account", ["alice", "Zoë & 株式会社/?#\r\n".ljust(255, "é")])
def test_an_account_has_one_company(routable, account):
    routable.lose_next_answer("POST", "/companies")
    with pytest.raises(Outage):
        register(routable, account)
    routable.forget_idempotency_keys()
    assert [register(routable, account)] == [company["id"] for company in routable.companies]
    assert register(routable, account.upper()) != routable.companies[0]["id"]


def test_a_vendor_of_the_operators_is_not_taken_for_an_account_with_its_id(routable):
    routable.companies.append({"id": "the-landlord", "external_id": "42", "status": "accepted"})
    assert register(routable, "42") != "the-landlord"


def test_two_ledgers_in_one_workspace_do_not_share_the_vendor_of_an_account_id(routable):
    assert register(routable, "42") != register(routable, "42", mark="def456")


def test_people_and_businesses_are_named_as_routable_asks(routable):
    register(routable)
    register(routable, "acme", name="Acme", is_business=True)
    person, business = routable.companies
    assert (person["type"], person["display_name"], person["country_code"]) == ("personal", "Alice van Dam", "US")
    assert (business["type"], business["business_name"]) == ("business", "Acme")


def test_a_refused_detail_is_named_and_can_be_mended(routable):
    with pytest.raises(Refusal, match=r"400: Validation Error: /contacts/0/email"):
        register(routable, email="alice")
    assert register(routable) == routable.companies[0]["id"]


def test_a_creator_can_be_invited_again_and_is_paid_at_their_primary_account(routable, payout):
    invite(routable, payout.payee)
    routable.complete_onboarding(invite(routable, payout.payee, "https://example.com/back"))
    assert routable.writes[-1][2]["confirmation_redirect_url"] == "https://example.com/back"
    old, new = routable.methods[payout.payee]
    old["id"], new["id"] = "z", "a"
    send(routable, payout)
    assert routable.payables[0]["pay_to_payment_method"] == "a"


def test_a_payout_is_one_payable_in_dollars(routable, payout):
    seen = send(routable, payout)
    (payable,) = routable.payables
    assert (seen.state, seen.reference, seen.amount, seen.is_ours) == ("pending", payable["id"], payout.amount, True)
    assert (payable["amount"], payable["line_items"][0]["amount"]) == ("1150.05", "1150.05")


def test_the_payouts_to_a_vendor_are_theirs_alone_and_no_older_than_asked(routable, payout):
    routable.page_size = 1
    for day in (1, 2, 3):
        routable.clock = lambda: NOON + timedelta(days=day)  # noqa: B023
        send(routable, replace(payout, id=f"{ID}{day}"))
    routable.payables.append(routable.payables[-1] | {"pay_to_company": {"id": "another"}})
    listed = asyncio.run(client(routable).payouts_to(payout.payee, NOON + timedelta(days=2)))
    assert [seen.payout for seen in listed] == [f"{ID}2", f"{ID}3"]


def test_part_of_a_cent_is_not_rounded_away(routable, payout):
    with pytest.raises(Refusal, match="whole cents"):
        send(routable, replace(payout, amount=usd("150.005")))
    assert routable.payables == []


def test_a_retry_has_the_same_key_and_body_with_the_pacific_date(routable, payout):
    payout = replace(payout, created_at=datetime(2026, 3, 1, 3, tzinfo=UTC))
    routable.lose_next_answer(*CREATE)
    with pytest.raises(Outage):
        send(routable, payout)
    payable = routable.payables.pop()  # As if the list lagged.
    assert send(routable, payout).reference == payable["id"]
    assert routable.writes[-1] == routable.writes[-2]
    assert (payable["send_on"], routable.payables) == ("2026-02-28", [])


def test_a_lost_answer_is_not_paid_again_when_the_key_is_forgotten(routable, payout):
    routable.lose_next_answer(*CREATE)
    with pytest.raises(Outage):
        send(routable, payout)
    routable.forget_idempotency_keys()
    routable.methods[payout.payee].clear()
    assert [send(routable, payout).reference] == [payable["id"] for payable in routable.payables]


def test_simultaneous_sends_pay_once(routable, payout):
    async def race():
        return await asyncio.gather(*(client(routable).send(payout) for _ in range(8)))

    assert [seen.reference for seen in asyncio.run(race())] == [payable["id"] for payable in routable.payables] * 8


def test_polls_and_webhooks_agree_on_each_status_even_after_completion(routable, payout):
    reference = send(routable, payout).reference
    story = {
        "needs_approval": "pending", "compliance_hold": "pending", "a_new_status": "pending", "completed": "paid",
        "failed": "stalled", "issue": "stalled", "externally_paid": "paid", "canceled": "canceled",
    }  # fmt: skip
    for status, state in story.items():
        (seen,) = read(routable, routable.set_status(ID, status))
        assert (seen.payout, seen.state, seen.reference) == (ID, state, reference)
        assert (status in (seen.reason or "")) == (state != "paid" and status != "a_new_status")
        assert seen == send(routable, payout) == send(routable, replace(payout, reference=reference))
    assert routable.requests.count(CREATE) == 1


def test_a_rejection_cancels_and_says_why(routable, payout):
    routable.rejects_payables = True
    reason = "Routable answered 400: General Error: The balance is too low."
    assert send(routable, payout) == PayoutSeen(payout=ID, state="canceled", reason=reason)


@pytest.mark.parametrize("status", [200, 302, 402, 408, 409, 429, 500])
def test_an_unclear_answer_to_a_creation_does_not_cancel(routable, payout, status):
    answer(routable, CREATE, status)
    with pytest.raises((Outage, Refusal), match=str(status)):
        send(routable, payout)


def test_a_rejection_does_not_cancel_what_another_attempt_made(routable, payout):
    def overtake(*request):
        if request == CREATE:
            routable.payables.append({"id": "theirs", "external_id": ID, "status": "processing"})

    routable.before, routable.rejects_payables = overtake, True
    assert send(routable, payout) == PayoutSeen(payout=ID, state="pending", reference="theirs")


@pytest.mark.parametrize("flaw", [{"is_valid": False}, {"is_archived": True}, {"type": "address"}])
def test_no_valid_bank_account_cancels_and_says_what_to_do(routable, payout, flaw):
    routable.methods[payout.payee][0] |= flaw
    seen = send(routable, payout)
    assert (seen.state, routable.payables) == ("canceled", [])
    assert "new onboarding link" in seen.reason


@pytest.mark.parametrize("status", [200, 401, 404, 503])
def test_a_failed_look_up_neither_creates_nor_cancels(routable, payout, status):
    for request in (LOOK_UP, ("GET", f"/v1/companies/{payout.payee}/payment-methods")):
        answer(routable, request, status)
        with pytest.raises((Outage, Refusal), match=str(status)):
            send(routable, payout)
    assert CREATE not in routable.requests
    routable.rejects_payables = True
    answer(routable, LOOK_UP, status, times=[1])
    with pytest.raises((Outage, Refusal), match=str(status)):
        send(routable, payout)


def test_a_wrong_token_cancels_nothing_and_is_not_quoted(routable, payout):
    with pytest.raises(Refusal, match=r"^Routable answered 401: Unauthorized\.$"):
        send(routable, payout, api_token="revoked")


@pytest.mark.parametrize("known", [{"reference": "gone"}, {"state": "paid"}, {"state": "canceled"}])
def test_a_payout_that_was_sent_or_canceled_is_never_made_anew(routable, payout, known):
    with pytest.raises(Refusal):
        send(routable, replace(payout, **known))
    assert CREATE not in routable.requests


def test_two_payables_for_one_payout_go_to_a_person(routable, payout):
    routable.payables += [{"id": status, "external_id": ID, "status": status} for status in ("canceled", "pending")]
    with pytest.raises(Refusal, match="several payables"):
        send(routable, payout)


def test_a_list_that_ignores_the_filter_proves_nothing(routable, payout):
    routable._list = lambda records, query: (200, {"results": [{"id": "rent", "status": "canceled"}]})
    with pytest.raises(Refusal, match="the wrong one"):
        send(routable, payout)


def test_bad_webhooks_are_unauthorized_and_fetch_nothing(routable):
    good, now = event("payable"), datetime.now(UTC)
    for headers, body in [
        routable.forge(good),
        (good.headers, good.body + b" "),
        ({}, good.body),
        (good.headers | {"routable-signature": "é\udcff"}, good.body),
        signed(good.body, timestamp=(now - timedelta(minutes=6)).isoformat()),
        signed(good.body, timestamp=(now + timedelta(minutes=2)).isoformat()),
        signed(good.body, timestamp="yesterday"),
        event("payable", company_id="another-company"),
        signed(b"{}"),
        signed(b""),
    ]:
        with pytest.raises(Unauthorized):
            read(routable, (headers, body))
    assert routable.requests == []


@pytest.mark.parametrize("secret", [None, ""])
def test_without_a_secret_no_webhook_is_read(routable, secret):
    with pytest.raises(Unavailable, match="webhook_secret"):
        read(routable, signed(event("payable").body, secret=""), webhook_secret=secret)


@pytest.mark.parametrize("zone", ["Z", ""])
def test_a_timestamp_is_in_utc_unless_it_says_otherwise(routable, payout, zone):
    send(routable, payout)
    timestamp = f"{datetime.now(UTC) - timedelta(minutes=3):%Y-%m-%dT%H:%M:%S}{zone}"
    assert read(routable, signed(routable.set_status(ID, "completed").body, timestamp=timestamp))[0].state == "paid"


def test_events_about_other_things_give_nothing(routable):
    routable.payables.append({"id": "rent", "external_id": None, "status": "completed"})
    for webhook in (event("rent"), event("unknown?external_id=x"), event("vendor", "company.created")):
        assert read(routable, webhook) == []
    assert routable.requests == [("GET", "/v1/payables/rent"), ("GET", "/v1/payables/unknown?external_id=x")]


def test_a_webhook_that_cannot_be_followed_up_is_not_acknowledged(routable):
    with pytest.raises(Refusal, match="object_id"):
        read(routable, signed(json.dumps({"company_id": COMPANY, "event_resource": "payable"}).encode()))
    routable.is_down = True
    with pytest.raises(Outage):
        read(routable, event("payable"))
