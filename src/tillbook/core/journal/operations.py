"""Reading an account's journal."""

from tillbook.core.accounts.catching_up import current_account
from tillbook.core.journal.records import Entry
from tillbook.engine import READERS, Page, Paged, Services, Spec
from tillbook.fields import Name


class ListEntries(Paged[Page[Entry]], kw_only=True, tag="entries"):
    """List an account's journal, oldest first."""

    account: Name

    spec = Spec("GET /v1/accounts/{account}/entries", roles=READERS, positional=("account",))

    async def perform(self, services: Services) -> Page[Entry]:
        await current_account(services, self.account)
        entries = await services.queries.entries(self.account, self.cursor_number(), self.limit)
        return self.page(entries, lambda entry: str(entry.sequence))
