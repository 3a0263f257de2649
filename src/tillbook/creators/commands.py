"""Commands about creators: their listings and their payouts."""

from typing import Annotated, Literal

from msgspec import Meta, field

from tillbook.core.accounts.records import Account
from tillbook.creators.records import Listing, Payout
from tillbook.engine.commands import Command, CommandById
from tillbook.errors import InvalidRequest
from tillbook.payments.sending_commands import Finding
from tillbook.pricing.fields import Name, PositiveAmount
from tillbook.pricing.payees import CreatorMarkup, Share

DEFAULT_SHARE = 7000

Method = Literal["routable", "manual", "credit"]


class SetListing(Command[Listing], kw_only=True, tag="set_listing"):
    """Make an account the owner of an app or a model, which then earns from new calls."""

    account: Name = field(name="owner")
    id: Name
    kind: Annotated[Literal["app", "model"], Meta(description='"app" or "model"')] = "app"
    markup_bps: CreatorMarkup = 0
    share_bps: Share = DEFAULT_SHARE
    hosted: bool = False

    def __post_init__(self) -> None:
        if self.hosted and self.kind != "model":
            raise InvalidRequest('Only a listing with kind="model" can be hosted.', field="hosted")


class EndListing(CommandById[Listing], kw_only=True, tag="end_listing"):
    """New calls of this app or model carry no markup, and earn nothing."""

    id: Name


class PayOut(Command[Payout], kw_only=True, tag="pay_out"):
    """Pay out mature earnings, by default all: through Routable, into credit, or by a transfer that you have made."""

    amount: PositiveAmount | None = None
    method: Annotated[Method, Meta(description='"routable", "manual" or "credit"')] = "routable"
    reference: Name | None = None
    min_amount: int = 1

    def __post_init__(self) -> None:
        if (self.method == "manual") != bool(self.reference):
            raise InvalidRequest("A manual payout, and no other, needs its transfer's reference.", field="reference")


class CancelPayout(CommandById[Payout], kw_only=True, tag="cancel_payout"):
    """Free a payout's earnings: a manual transfer came back, or one through Routable is still unsent."""

    id: Name
    reason: Name
    finding: Finding | None = None


class SetPayee(Command[Account], kw_only=True, tag="set_payee"):
    payee: str


class Accrue(Command[None], kw_only=True, tag="accrue"):
    """For a call that was billed on credit, once that debt has been repaid."""

    charge_id: str
