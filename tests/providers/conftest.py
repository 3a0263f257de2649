from tests.pricing.conftest import offline

__all__ = ["offline"]
