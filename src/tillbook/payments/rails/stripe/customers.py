"""An account's customer at Stripe, and the metadata by which Stripe's objects name their ledger and account."""

from tillbook.core.accounts.records import AccountState
from tillbook.db.records import digest
from tillbook.outside import path_of
from tillbook.payments.rails.stamps import Stamper
from tillbook.payments.rails.stripe.client import Client, Rejection
from tillbook.payments.rails.stripe.objects import Customer


def marks(stamper: Stamper, account: str) -> dict[str, str]:
    return {"tillbook_ledger": stamper.mark, "tillbook_account": account}


async def customer_for(client: Client, stamper: Stamper, account: AccountState, known: str | None) -> str:
    """A detail that the account lacks is left as Stripe has it, since the customer may have typed it there."""
    details = {name: value for name in ("name", "email") if (value := getattr(account, name))}
    if not (known and (customer := await _find(client, known))):
        key = f"customer-{digest((stamper.mark, account.id, known, details)) % 2**64:016x}"
        return (await client.post("customers", Customer, key, metadata=marks(stamper, account.id), **details)).id
    if any(getattr(customer, name) != value for name, value in details.items()):
        await client.put(path_of("customers", customer.id), Customer, **details)
    return customer.id


async def _find(client: Client, id: str) -> Customer | None:
    try:
        customer = await client.get(path_of("customers", id), Customer)
    except Rejection as rejection:
        if rejection.error.code == "resource_missing":
            return None
        raise
    return None if customer.deleted else customer
