"""Accounts and their settings."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from tillbook.core.accounts.catching_up import current_account
from tillbook.core.accounts.records import CREDITS, Account, Balance, Display
from tillbook.core.accounts.rules import latest_rate
from tillbook.core.calls.rules.former_terms import end_accounts_terms
from tillbook.db.lanes import for_calls
from tillbook.engine import ANYONE, READERS, Command, LoadedAccount, Needs, Page, Paged, Read, Services, Spec
from tillbook.errors import InvalidRequest, TooLarge
from tillbook.fields import Amount, Email, Metadata, Name, edits, stored_metadata
from tillbook.money.amounts import DOLLAR
from tillbook.money.currencies import DECIMALS, NATIONAL, USD, nearest_local, whole_local
from tillbook.payments.records.payments import RATES
from tillbook.pricing.terms import MAX_MARKUPS, MarkupBps

CreditLimit = Amount | Literal["unlimited"]

CreditValue = Annotated[int, Meta(ge=1, le=1000 * DOLLAR, description="an integer of micro-dollars from 1 to $1,000")]


Details = Annotated[
    tuple[Literal["name", "email", "metadata"], ...], Meta(description='a list of "name", "email" or "metadata"')
]

_METADATA_KIB = 2
"""The limit is lower than a call's, because every call of the account reads and writes its row."""


class WithDetails(Command[Account], kw_only=True):
    name: Name | None = None
    email: Email | None = None
    metadata: Metadata | None = None

    def __post_init__(self) -> None:
        if self.metadata is not None:
            self.metadata = stored_metadata(self.metadata, _METADATA_KIB)


class CreateAccount(WithDetails, kw_only=True, tag="create_account"):
    """Create an account. An account that exists already is left as it is."""

    account: Name = msgspec.field(name="id")
    credit_limit: CreditLimit = 0
    low_balance: Amount | None = None

    spec = Spec("POST /v1/accounts", positional=("id",), is_safe_to_repeat=True, creates_account=True)

    def apply(self, account: LoadedAccount) -> Account:
        if account.exists:
            return replace(account.state.as_account(), replayed=True)
        account.exists = True
        account.state.name, account.state.email, account.state.metadata = self.name, self.email, self.metadata
        account.state.low_balance = self.low_balance
        account.state.credit_limit = _stored(self.credit_limit)
        return account.state.as_account()

    def completed(self, account: LoadedAccount, result: Account) -> Account:
        return replace(account.state.as_account(), replayed=result.replayed)


class UpdateAccount(WithDetails, kw_only=True, tag="update_account"):
    """Change an account's name, email or metadata. What is left out stays, and what `clear` lists is removed."""

    clear: Details = ()

    spec = Spec("PATCH /v1/accounts/{account}", positional=("account",), moves_money=False)

    def apply(self, account: LoadedAccount) -> Account:
        for name, value in edits(self, "name", "email", "metadata").items():
            setattr(account.state, name, value)
        return account.state.as_account()


class SetCreditLimit(Command[Account], kw_only=True, tag="set_credit_limit"):
    """Set how far below zero new calls may take the balance."""

    credit_limit: CreditLimit

    spec = Spec("PUT /v1/accounts/{account}/credit-limit", positional=("account", "credit_limit"))

    def apply(self, account: LoadedAccount) -> Account:
        account.state.credit_limit = _stored(self.credit_limit)
        return account.state.as_account()


class SetLowBalance(Command[Account], kw_only=True, tag="set_low_balance"):
    """Set the balance below which an event is sent. Give no amount to stop these events."""

    low_balance: Amount | None = None

    spec = Spec("PUT /v1/accounts/{account}/low-balance", positional=("account", "low_balance"))

    def apply(self, account: LoadedAccount) -> Account:
        account.state.low_balance = self.low_balance
        return account.state.as_account()


class SetMarkup(Command[Account], kw_only=True, tag="set_markup"):
    """Set an account's own markup for a model, for `provider/*` or for everything. Give no markup to remove it."""

    markup_bps: MarkupBps | None = None
    model: Name = "*"

    spec = Spec("PUT /v1/accounts/{account}/markup", positional=("account", "markup_bps"))

    def apply(self, account: LoadedAccount) -> Account:
        """Change the markup for new calls. Calls that are held already keep their terms."""
        former = account.state.markups
        markups = dict(former or {})
        # A markup that is set can be removed even if its model is no longer priced.
        name = self.model if self.model in markups else account.context.prices.models.pattern(self.model)
        markups.pop(name, None)
        if self.markup_bps is not None:
            markups[name] = self.markup_bps
        if len(markups) > MAX_MARKUPS:
            raise TooLarge(f"An account has at most {MAX_MARKUPS} markups; `provider/*` covers many models.")
        if markups != (former or {}):
            end_accounts_terms(account, account.state.plan)
        account.state.markups = markups or None
        return account.state.as_account()


class Pause(Command[Account], kw_only=True, tag="pause"):
    """Refuse an account's new calls. Calls that are under way still settle."""

    spec = Spec("POST /v1/accounts/{account}/pause", positional=("account",))

    def apply(self, account: LoadedAccount) -> Account:
        account.state.set_paused(True)
        return account.state.as_account()


class Resume(Command[Account], kw_only=True, tag="resume"):
    """Allow new calls again."""

    spec = Spec("POST /v1/accounts/{account}/resume", positional=("account",))

    def apply(self, account: LoadedAccount) -> Account:
        account.state.set_paused(False)
        return account.state.as_account()


class SetCurrency(Command[Account], kw_only=True, tag="set_currency"):
    """Set the currency that an account pays and reads in, or "credits" for it to read in credits of your own name."""

    currency: Name
    credit_name: Name | None = None
    credit_value: CreditValue | None = None

    spec = Spec("PUT /v1/accounts/{account}/currency", positional=("account", "currency"))

    def __post_init__(self) -> None:
        self.currency = CREDITS if self.currency.lower() == CREDITS else self.currency.upper()
        if self.currency not in (CREDITS, *NATIONAL):
            choices = ", ".join(sorted(NATIONAL))
            raise InvalidRequest(f'currency must be "{CREDITS}" or one of {choices}.', field="currency")
        if self.currency != CREDITS and (self.credit_name or self.credit_value):
            raise InvalidRequest(f'credit_name and credit_value need currency="{CREDITS}".', field="currency")
        check_credit_name(self.credit_name)

    def needs(self, account: LoadedAccount) -> Needs:
        yield RATES.by_key(self.currency)

    def apply(self, account: LoadedAccount) -> Account:
        """Change the currency of new entries. Earlier entries keep the currency and rate that applied to them."""
        plan = account.state.on_plan
        is_unspecified = self.currency == CREDITS and not (self.credit_name or self.credit_value)
        account.state.chose_currency = not (is_unspecified and plan and plan.credit_value)
        if not account.state.chose_currency:
            account.state.follow_plans_credits()
        elif self.currency == USD:
            account.state.display = None
        elif self.currency == CREDITS:
            account.state.read_in_credits(self.credit_name or CREDITS, self.credit_value or 1)
        elif account.state.currency != self.currency:
            latest_rate(account, self.currency)
            account.state.display = Display(self.currency)
        return account.state.as_account()


class GetBalance(Read[Balance], kw_only=True, tag="balance"):
    """Return an account's balance, what is held and what is available."""

    account: Name

    spec = Spec("GET /v1/accounts/{account}/balance", roles=ANYONE, positional=("account",))

    @for_calls
    async def perform(self, services: Services) -> Balance:
        account = await current_account(services, self.account)
        if (display := account.display) is None:
            return account.as_balance()
        rate = await services.queries.latest_rate(display)
        return replace(
            account.as_balance(),
            currency=display.currency,
            local_balance=nearest_local(account.balance, display.currency, rate),
            local_available=account.available and whole_local(account.available, display.currency, rate),
        )


class GetAccount(Read[Account], kw_only=True, tag="get_account"):
    """Return an account's settings."""

    account: Name

    spec = Spec("GET /v1/accounts/{account}", roles=READERS, generates_method=False)

    async def perform(self, services: Services) -> Account:
        return (await current_account(services, self.account)).as_account()


class ListAccounts(Paged[Page[Account]], kw_only=True, tag="accounts"):
    """List all accounts or those on one plan, in the order of their ids."""

    plan: Name | None = None

    spec = Spec("GET /v1/accounts", roles=READERS)

    async def perform(self, services: Services) -> Page[Account]:
        plan = self.plan and (await services.queries.plans())[self.plan].id
        accounts = await services.queries.accounts(self.cursor, self.limit, plan)
        return self.page([account.as_account() for account in accounts])


def check_credit_name(name: str | None) -> None:
    if name and name.upper() in DECIMALS:
        raise InvalidRequest("Credits cannot have the name of a currency.", field="credit_name")


def _stored(credit_limit: CreditLimit) -> int | None:
    return None if credit_limit == "unlimited" else credit_limit
