"""An account's customer at Stripe, and the metadata by which Stripe's objects name their ledger and account."""

from tillbook.core.accounts.records import AccountState
from tillbook.db.records import digest
from tillbook.outside import path_of
from tillbook.payments.rails.stamps import Stamper
from tillbook.payments.rails.stripe.client import Client, unless_missing
from tillbook.payments.rails.stripe.objects import Customer


def marks(stamper: Stamper, account: str) -> dict[str, str]:
    return {"tillbook_ledger": stamper.mark, "tillbook_account": account}


async def customer_for(client: Client, stamper: Stamper, account: AccountState, known: str | None) -> str:
    """Find or make the customer. A detail that the account lacks is left, since the customer may have typed it."""
    details = {name: value for name in ("name", "email") if (value := getattr(account, name))}
    if not (known and (customer := await _find(client, known))):
        key = f"customer-{digest((stamper.mark, account.id, known, details)) % 2**64:016x}"
        return (await client.post("customers", Customer, key, metadata=marks(stamper, account.id), **details)).id
    if any(getattr(customer, name) != value for name, value in details.items()):
        await client.put(path_of("customers", customer.id), Customer, **details)
    return customer.id


async def _find(client: Client, id: str) -> Customer | None:
    with unless_missing():
        customer = await client.get(path_of("customers", id), Customer)
        return None if customer.deleted else customer
    return None
