from datetime import UTC, datetime

import pytest

from tests.in_memory.fixtures import till  # noqa: F401
from tillbook.core.accounts.operations import SetCreditLimit


@pytest.fixture(autouse=True)
def post_paid(till):  # noqa: F811
    till.now = datetime(2027, 1, 15, 12, tzinfo=UTC)
    till.do(SetCreditLimit, credit_limit="unlimited")
