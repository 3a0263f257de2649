"""An update writes few columns when it can, and loses none when it cannot."""

import asyncio

import pytest
from msgspec.structs import replace

from tests.support import NOON, in_a_loop
from tillbook import AsyncLedger
from tillbook.core.accounts.records import ACCOUNTS, AccountState


def test_a_change_of_counters_alone_writes_only_counters():
    before = AccountState(id="acme", credit_limit=0, created_at=NOON)
    narrow = ACCOUNTS.for_update(before, replace(before, held=5))
    assert ("held" in narrow.changing, "paused" in narrow.changing) == (True, False)
    assert ACCOUNTS.for_update(before, replace(before, held=5, paused=True)) is ACCOUNTS
    with pytest.raises(AssertionError, match="created_at"):
        ACCOUNTS.for_update(before, replace(before, held=5, created_at=NOON.replace(hour=1)))


@in_a_loop
async def test_one_batch_writes_both_kinds_of_update(url):
    async with AsyncLedger(url, background=False) as ledger:
        for account in ("calls", "both"):
            await ledger.create_account(account, credit_limit="unlimited")
        await asyncio.gather(
            ledger.record("calls", amount=3), ledger.record("both", amount=4), ledger.update_account("both", name="Ann")
        )
        assert [(await ledger.balance(account)).balance for account in ("calls", "both")] == [-3, -4]
        assert ((await ledger.get_account("both")).name, (await ledger.audit()).problems) == ("Ann", [])
