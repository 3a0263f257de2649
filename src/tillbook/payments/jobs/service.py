"""The base of the services that talk to the rails."""

from tillbook.engine import Services
from tillbook.payments.queries import PaymentQueries
from tillbook.payments.rails.registry import Rails


class PaymentService:
    """An open ledger makes each subclass once, as in `services[FactRouter]`."""

    def __init__(self, services: Services) -> None:
        self._services, self._rails, self._queries = services, services[Rails], PaymentQueries(services.database)
        self._database, self._engine, self._clock = services.database, services.engine, services.clock
