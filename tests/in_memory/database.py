"""The one database in memory that the rules of all domains are tested on."""

import pytest

from tests.in_memory.till import Till
from tests.proof.sandbox import InMemory
from tillbook.core.accounts.operations import CreateAccount


@pytest.fixture(scope="session")
def in_memory():
    with InMemory.new() as database:
        till = Till(database)
        till.set_prices()
        for account in ("acme", "ann"):
            till.do(CreateAccount, account=account)
        yield database
