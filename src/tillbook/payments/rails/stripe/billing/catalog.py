"""A product for each plan, and a price for each of its versions. Their names follow from their content."""

from contextlib import suppress
from typing import cast

from msgspec.structs import replace

from tillbook.core.credit.rules.purchases import CENT
from tillbook.db.records import digest
from tillbook.outside import path_of
from tillbook.payments.rails.stripe.billing.objects import Price
from tillbook.payments.rails.stripe.client import Client, Rejection
from tillbook.payments.rails.stripe.objects import Object
from tillbook.plans.records.billing import price_key
from tillbook.plans.records.plans import Interval, Plan, Terms


class Catalog:
    def __init__(self, client: Client, mark: str) -> None:
        self._client, self._mark = client, mark
        self._terms: dict[str, Terms | None] = {}

    async def price_for(self, plan: Plan, terms: Terms) -> str:
        key = self._lookup_key(terms)
        if not (found := await self._client.all("prices", Price, lookup_keys=[key])):
            try:
                found = [await self._make(plan, terms, key)]
            except Rejection:  # Another process may have just made it.
                if not (found := await self._client.all("prices", Price, lookup_keys=[key])):
                    raise
        if not found[0].active:
            await self._client.put(path_of("prices", found[0].id), Price, active=True)
        return found[0].id

    async def terms_of(self, price: Price | str | None, seats: int | None) -> Terms | None:
        """Return the terms that a price stands for, or `None` if this ledger did not make it."""
        if price is None:
            return None
        if isinstance(price, Price):
            self._terms[price.id], price = self._read(price), price.id
        elif price not in self._terms:
            self._terms[price] = self._read(await self._client.get(path_of("prices", price), Price))
        terms = self._terms[price]
        return replace(terms, seats=seats) if terms and seats else None

    def _read(self, price: Price) -> Terms | None:
        """Read the terms from the price, since a restore can lose a version. Its key shows whether they were edited."""
        *figures, plan = (price.ours.terms or "").split(" ", 3)
        if not (price.recurring and price.unit_amount and len(figures) == 3 and all(map(str.isdecimal, figures))):
            return None
        version, credit, per_seat = map(int, figures)
        priced = {"price": price.unit_amount * CENT, "credit": credit, "version": version}
        terms = Terms(plan=plan, interval=cast(Interval, price.recurring.interval), per_seat=bool(per_seat), **priced)
        return terms if price.lookup_key == self._lookup_key(terms) else None

    def _lookup_key(self, terms: Terms) -> str:
        return f"tillbook_{self._mark}_{price_key(terms)}"

    async def _make(self, plan: Plan, terms: Terms, key: str) -> Price:
        product = f"tillbook_{self._mark}_{digest(plan.id) % 2**64:016x}"
        with suppress(Rejection):  # An earlier version has made it. Any other cause is given for the price too.
            await self._client.put("products", Object, id=product, name=plan.name)
        return await self._client.put(
            "prices",
            Price,
            product=product,
            lookup_key=key,
            nickname=f"Version {terms.version}",
            currency="usd",
            unit_amount=terms.price // CENT,
            recurring={"interval": terms.interval},
            tax_behavior="exclusive",
            metadata={"tillbook_terms": f"{terms.version} {terms.credit} {terms.per_seat:d} {terms.plan}"},
        )
