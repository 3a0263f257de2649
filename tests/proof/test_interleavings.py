import pytest

from tests.proof.bounds import SCENARIOS
from tests.proof.explorer import explore


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_order_keeps_the_invariants(name):
    explored = explore(SCENARIOS[name])
    print(f"{name}: {explored.states:,} states, {explored.steps:,} steps, {explored.ends:,} ends")
    assert explored.ends
