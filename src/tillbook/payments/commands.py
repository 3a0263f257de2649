"""Commands about money that comes in: top-ups, payments, refills and currencies."""

from typing import Annotated

from msgspec import Meta

from tillbook.core.accounts.records import Account, AutoRefill
from tillbook.engine.commands import Command, CommandById, Result
from tillbook.errors import InvalidRequest
from tillbook.money.amounts import DOLLAR
from tillbook.money.currencies import DECIMALS, NATIONAL
from tillbook.payments.records.facts import Fact
from tillbook.payments.records.payments import BANK, Offer, Payment, Priced, TopUp
from tillbook.pricing.fields import Amount, Name, PositiveAmount

CREDITS = "credits"

Url = Annotated[
    str,
    Meta(
        max_length=2000,
        pattern=r"^https?://[!-~]+$(?!\n)",
        description="an http or https address of at most 2,000 characters, with spaces and the like percent-encoded",
    ),
]
LocalAmount = Annotated[int, Meta(gt=0, le=10**15, description="an integer of minor units, such as cents, above zero")]
LocalLimit = Annotated[int, Meta(ge=0, le=10**15, description="an integer of minor units, such as cents")]
CreditValue = Annotated[int, Meta(ge=1, le=1000 * DOLLAR, description="an integer of micro-dollars from 1 to $1,000")]


class Purchase(Command[Result], kw_only=True):
    amount: PositiveAmount | None = None
    local_amount: LocalAmount | None = None
    currency: Name | None = None

    def __post_init__(self) -> None:
        if (self.amount is None) == (self.local_amount is None):
            raise InvalidRequest("Give either amount, in micro-dollars, or local_amount.", field="amount")
        self.currency = self.currency and self.currency.upper()


class OpenTopUp(Purchase[TopUp], kw_only=True, tag="top_up"):
    """Open a checkout. The customer pays at its `url`, and the credit follows by itself."""

    rail: Name | None = None
    method: Name | None = None
    return_url: Url | None = None
    offer: Offer | None = None


class SaveCard(Command[TopUp], kw_only=True, tag="save_card"):
    """Open a page on which the customer saves a card for refills. Nothing is charged."""

    rail: Name | None = None
    return_url: Url | None = None
    offer: Offer | None = None


class ForgetCard(Command[Account], kw_only=True, tag="forget_card"):
    """Forget the saved card, which ends auto-refill."""


class SetAutoRefill(Command[AutoRefill], kw_only=True, tag="set_auto_refill"):
    """Buy an amount with the saved card whenever available credit falls below a threshold."""

    threshold: Amount | None = None
    amount: PositiveAmount | None = None
    monthly_cap: PositiveAmount | None = None
    local_threshold: LocalLimit | None = None
    local_amount: LocalAmount | None = None
    local_monthly_cap: LocalAmount | None = None
    currency: Name | None = None
    by_customer: bool = False
    offer: Offer | None = None

    def __post_init__(self) -> None:
        in_dollars = {name: getattr(self, name) for name in ("threshold", "amount", "monthly_cap")}
        local = {f"local_{name}": getattr(self, f"local_{name}") for name in in_dollars}
        is_local = self.currency is not None or any(value is not None for value in local.values())
        wanted, unwanted = (local, in_dollars) if is_local else (in_dollars, local)
        for name, value in (wanted | unwanted).items():
            if (value is None) == (name in wanted):
                problem = "is required" if value is None else "is in micro-dollars, so it cannot go with local amounts"
                raise InvalidRequest(f"{name} {problem}.", field=name)
        if self.amount and self.monthly_cap and self.monthly_cap < self.amount:
            raise InvalidRequest("monthly_cap must be at least the amount of one refill.", field="monthly_cap")
        self.currency = self.currency and self.currency.upper()


class EndAutoRefill(Command[AutoRefill], kw_only=True, tag="end_auto_refill"):
    """Start no more refills."""


class StartRefill(Command[TopUp | None], kw_only=True, tag="start_refill"):
    offer: Offer


class RecordPayment(Purchase[Payment], kw_only=True, tag="record_payment"):
    """Credit a bank transfer, or a rail's payment that matched no top-up. A `payment_id` credits once."""

    payment_id: Name
    rail: Name = BANK

    def __post_init__(self) -> None:
        super().__post_init__()
        self.rail = self.rail.lower()


class RefundPayment(CommandById[Payment], kw_only=True, tag="refund_payment"):
    """Send back unused purchased credit through its rail or, with a `reference`, record that you have sent it."""

    payment_id: Name
    amount: PositiveAmount | None = None
    reason: Name
    reference: Name | None = None


class LostTopUp(Priced, frozen=True, kw_only=True):
    """The terms of a top-up that the ledger no longer has, as its payment's stamp gives them."""

    is_refill: bool
    live: bool


class Observe(Command[TopUp | None], kw_only=True, tag="observe"):
    """Answers with the fact's top-up, if it has one."""

    rail: str
    fact: Fact
    lost: LostTopUp | None = None
    """For a payment. The command's account is the stamp's or, if that is lost too, the service."""


class SetCurrency(Command[Account], kw_only=True, tag="set_currency"):
    """Set the currency that an account pays and reads in, or "credits" for it to read in credits of your own name."""

    currency: Name
    credit_name: Name | None = None
    credit_value: CreditValue | None = None

    def __post_init__(self) -> None:
        self.currency = CREDITS if self.currency.lower() == CREDITS else self.currency.upper()
        if self.currency not in (CREDITS, *NATIONAL):
            choices = ", ".join(sorted(NATIONAL))
            raise InvalidRequest(f'currency must be "{CREDITS}" or one of {choices}.', field="currency")
        if self.currency != CREDITS and (self.credit_name or self.credit_value):
            raise InvalidRequest(f'credit_name and credit_value need currency="{CREDITS}".', field="currency")
        if self.credit_name and self.credit_name.upper() in DECIMALS:
            raise InvalidRequest("Credits cannot have the name of a currency.", field="credit_name")
