import pytest

from tests.support import Clock
from tillbook import Ledger


@pytest.fixture(scope="module")
def offline():
    """For arithmetic, which is the same on every database. Its account, acme, is unlimited."""
    with Ledger(":memory:", clock=Clock(), background=False) as ledger:
        ledger.create_account("acme", credit_limit="unlimited")
        yield ledger
