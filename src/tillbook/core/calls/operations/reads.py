"""Reading holds and charges."""

from contextlib import suppress

from tillbook.core.accounts.catching_up import current_account, current_hold
from tillbook.core.calls.records.calls import Charge, Hold, hold_id_of
from tillbook.db.lanes import for_calls
from tillbook.engine import TOKENS, Page, Paged, Read, Services, Spec
from tillbook.errors import NotFound
from tillbook.fields import Name


class GetHold(Read[Hold], kw_only=True, tag="get_hold"):
    """Return a hold. A hold is kept for 30 days after it closes."""

    hold_id: Name

    spec = Spec("GET /v1/holds/{hold_id}", roles=TOKENS, positional=("hold_id",))

    @for_calls
    async def perform(self, services: Services) -> Hold:
        return await current_hold(services, self.hold_id)


class GetCharge(Read[Charge], kw_only=True, tag="get_charge"):
    """Return a call's permanent record, by its own id or its hold's."""

    charge_id: Name

    spec = Spec("GET /v1/charges/{charge_id}", roles=TOKENS, positional=("charge_id",))

    @for_calls
    async def perform(self, services: Services) -> Charge:
        with suppress(NotFound):
            hold = await current_hold(services, hold_id_of(self.charge_id))
            if hold.settling and (waiting := await services.queries.message(hold.settling)).state != "done":
                return waiting.pending_charge()
        return await services.queries.charge(self.charge_id)


class ListHolds(Paged[Page[Hold]], kw_only=True, tag="holds"):
    """List an account's open holds, oldest first."""

    account: Name

    spec = Spec("GET /v1/accounts/{account}/holds", roles=TOKENS, positional=("account",))

    async def perform(self, services: Services) -> Page[Hold]:
        await current_account(services, self.account)
        return self.page(await services.queries.open_holds(self.account, self.cursor, self.limit))


class ListCharges(Paged[Page[Charge]], kw_only=True, tag="charges"):
    """List an account's calls, oldest first."""

    account: Name
    request_id: Name | None = None

    spec = Spec("GET /v1/accounts/{account}/charges", roles=TOKENS, positional=("account",))

    async def perform(self, services: Services) -> Page[Charge]:
        await current_account(services, self.account)
        return self.page(await services.queries.charges(self.account, self.request_id, self.cursor, self.limit))
