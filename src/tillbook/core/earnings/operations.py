"""Paying owners for a call that was billed on credit, once that debt is repaid."""

from tillbook.core.calls.records.calls import CHARGES
from tillbook.core.earnings.rules.earnings import accrue
from tillbook.engine import Command, LoadedAccount, Needs


class Accrue(Command[None], kw_only=True, tag="accrue"):
    """Book what a call has earned its payees, now that the debt which paid for the call has been repaid."""

    charge_id: str

    def needs(self, account: LoadedAccount) -> Needs:
        yield CHARGES.by_key(account.id, self.charge_id)

    def apply(self, account: LoadedAccount) -> None:
        account.put(accrue(account, account[CHARGES].find(self.charge_id)))
