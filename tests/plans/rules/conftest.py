from datetime import UTC, datetime

import pytest

from tests.in_memory.fixtures import till  # noqa: F401
from tests.in_memory.plans import PLANS, set_plan


@pytest.fixture(autouse=True)
def pricing_page(till):  # noqa: F811
    """Acme is older than the plans, so it is on none."""
    till.now = datetime(2027, 1, 31, 12, tzinfo=UTC)
    for id in PLANS:
        set_plan(till, id)
