from tests.in_memory.till import SMALL, price_book
from tillbook.core.calls.rules.allowed_models import allows


def test_no_list_of_models_allows_all():
    assert allows(price_book().models, None, SMALL)
