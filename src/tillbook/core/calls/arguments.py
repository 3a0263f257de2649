"""What the commands about calls share: labels, limits, and the terms of a hold."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC
from functools import partial
from typing import Annotated, Any, Literal, Self, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from tillbook.core.budgets.rules.limits import announce_refusal
from tillbook.core.calls.records.calls import CHARGES, HOLDS, HoldState, Labelled, charge_id_of
from tillbook.creators.records import LISTINGS
from tillbook.db.records import id_stem
from tillbook.engine import (
    GATEWAYS,
    Calls,
    Command,
    CommandById,
    LoadedAccount,
    Needs,
    Result,
    Services,
    SetByLedger,
    Spec,
)
from tillbook.errors import SECRET, BudgetExceeded, InvalidRequest, TillbookError
from tillbook.fields import Amount, Metadata, Moment, Name, stored_metadata
from tillbook.pricing.book import PriceBook
from tillbook.pricing.payees import Payee
from tillbook.pricing.price import Used, model_of
from tillbook.pricing.terms import MarkupBps, Markups
from tillbook.pricing.usage import Count

Candidates = Annotated[tuple[Name, ...], Meta(max_length=32, description="one model's name, or up to 32")]

call_spec = partial(Spec, roles=GATEWAYS, for_calls=True, generates_method=False)
"""Make the spec of a step of a call. A gateway may send it, and any Python method for it is written by hand."""

Call = TypeVar("Call", bound=Labelled)

_HOLD_ID = re.compile(r"hold_([0-9a-f]{14,})")


class LabelledCommand(Command[Result], kw_only=True):
    user: Name | None = None
    feature: Name | None = None
    run: Name | None = None
    app: Name | None = None
    request_id: Name | None = None
    description: Name | None = None
    metadata: Metadata | None = None
    key_id: Name | None = None
    byok: bool = False

    def __post_init__(self) -> None:
        if self.metadata is not None:
            self.metadata = stored_metadata(self.metadata)
        if self.key_id and SECRET.fullmatch(self.key_id):
            raise InvalidRequest(
                "key_id is stored with the call, so it takes a key's id, not its secret.", field="key_id"
            )

    def needs(self, account: LoadedAccount) -> Needs:
        return [LISTINGS.by_key(self.app)] if self.app else ()

    def priced_needs(self, account: LoadedAccount) -> Needs:
        return map(LISTINGS.by_key, self.models(account.context.prices)) if account.context.has_listed_models else ()

    def models(self, prices: PriceBook) -> list[str]:
        """Return the call's models in the catalog's spelling. An unknown model is left for the rule to refuse."""
        raise NotImplementedError


class NewCall(LabelledCommand[Result], kw_only=True):
    """A command that starts a call.

    A customer's `key` may stand for the account, and is replaced by its terms first.
    """

    account: Name = ""
    key: Name | None = None
    allowed_models: Annotated[tuple[Name, ...], Meta(max_length=100)] | None = None
    first_terms: SetByLedger[dict[str, Any] | None] = None
    """The fields that would differ if the call's key had never been edited."""
    priority: Annotated[Literal["normal", "low"], Meta(description='"normal" or "low"')] = "normal"

    asks_for_room = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.account and not self.key:
            raise InvalidRequest("account is required, or a customer's key.", field="account")

    def calls(self, account: LoadedAccount) -> Calls:
        return [(self, account.context.now)]

    def as_digested(self) -> Self:
        """Use the terms that the key was made with, so that a call still replays after its key is edited."""
        return replace(self, **self.first_terms) if self.first_terms else self

    def refused(self, account: LoadedAccount, refusal: BudgetExceeded) -> None:
        """Announce the refusal. Only a new call does so, because a call under way may count in an earlier window."""
        announce_refusal(account, refusal)


class Forwarding(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The terms of a call that Tillbook sends itself, as the proxy and `wrap` do, and whose output limit it may set."""

    least_limit: Count = 1
    """The lowest output limit that the provider takes."""
    needs_limit: bool = False
    """The provider takes no call without a limit."""
    likely_input_tokens: Count | None = None
    """The probable size of the prompt, which is far less than its bound."""
    slice_tokens: Count | None = None


class HoldCopy(Struct, kw_only=True, omit_defaults=True):
    """The fields of a hold that decide its charge. The ledger checks them against its own records."""

    amount: Amount
    byok_cost: Amount = 0
    model: Name | None = None
    alternatives: Candidates | None = None
    service_tier: Name | None = None
    region: Name | None = None
    price_book: Annotated[int, Meta(ge=1, lt=2**31)]
    markup_bps: MarkupBps
    markups: Markups | None = None
    payees: Annotated[tuple[Payee, ...], Meta(max_length=33)] | None = None
    placed_at: Moment
    is_sent: bool = False
    user: Name | None = None
    feature: Name | None = None
    run: Name | None = None
    app: Name | None = None
    request_id: Name | None = None
    description: Name | None = None
    metadata: Metadata | None = None
    key_id: Name | None = None
    byok: bool = False

    def check(self, hold_id: str) -> None:
        self.placed_at = self.placed_at.astimezone(UTC)
        self.metadata = self.metadata and stored_metadata(self.metadata)
        if not (found := _HOLD_ID.fullmatch(hold_id)) or not found[1].startswith(id_stem(self.placed_at)):
            raise InvalidRequest("terms are not those of this hold.", field="terms")


def labels_of(call: LabelledCommand[Any] | Labelled) -> dict[str, Any]:
    return {name: value for name in Labelled.__struct_fields__ if (value := getattr(call, name))}


def with_labels(call: Call, of: LabelledCommand[Any] | Labelled) -> Call:
    """Give a new hold or charge the labels of its command or its hold."""
    return replace(
        call,
        user=of.user,
        feature=of.feature,
        run=of.run,
        app=of.app,
        request_id=of.request_id,
        description=of.description,
        metadata=of.metadata or None,
        key_id=of.key_id,
        byok=of.byok,
    )


def models_used(prices: PriceBook, used: Used) -> list[str]:
    with suppress(TillbookError):
        if model := model_of(prices, used):
            return [model]
    return []


def models_named(prices: PriceBook, names: Iterable[str]) -> list[str]:
    with suppress(TillbookError):
        return [prices.models.named(name).name for name in names]
    return []


class HoldCommand(CommandById[Result], kw_only=True):
    hold_id: Name

    def needs(self, account: LoadedAccount) -> Needs:
        return [HOLDS.by_key(account.id, self.hold_id)]

    def further_needs(self, account: LoadedAccount) -> Needs:
        """Load the call's charge, unless its hold is open. A call with an open hold has no charge."""
        hold = account[HOLDS].get(self.hold_id)
        if hold and hold.state is HoldState.OPEN:
            return ()
        return [CHARGES.by_key(account.id, charge_id_of(self.hold_id))]

    async def find_account(self, services: Services) -> str:
        return (await services.queries.call(self.hold_id, "hold_id")).account
