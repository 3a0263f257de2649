import pytest

from tests.payments.rails.conftest import connect, database, host, prepared_file, stand_ins, till  # noqa: F401
from tests.plans.billing.shop import Shop


@pytest.fixture
def shop(till, connect):  # noqa: F811
    return Shop(till, connect("stripe"))
