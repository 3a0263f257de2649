"""The invoice jobs, on a till in memory."""

from types import SimpleNamespace

from tests.proof.sandbox import at_once
from tillbook.config import load_config
from tillbook.db.time_zone import TimeZone
from tillbook.engine import Services
from tillbook.invoices.jobs.issuer import Issuer
from tillbook.invoices.records import Invoice, RailInvoice
from tillbook.payments.rails.registry import Rails


class Clock:
    def __init__(self, till):
        self._till = till

    def __call__(self):
        return self._till.now

    def sure_until(self):
        return None


def issuer(till, *, tax=False, **config):
    async def submit(command):
        [result] = till.batch(command)
        if isinstance(result, Exception):
            raise result
        return result

    rails = {"stripe": {"secret_key": "sk_test_unused", "base_url": "http://127.0.0.1:1", "tax": tax}}
    config = load_config(config | {"rails": rails})
    zone = TimeZone(till.database, config.timezone or "UTC")
    services = Services(config, till.database, Clock(till), SimpleNamespace(submit=submit), zone)
    services.provide(Rails(config))
    return Issuer(services)


def run_jobs(till, **config):
    jobs = issuer(till, **config)
    at_once(jobs.issue_all())
    at_once(jobs.mark_overdue())


def draft(till, **config):
    jobs = issuer(till, **config)
    return at_once(jobs.draft(at_once(jobs.catch_up("acme"))))


def invoices(till, account="acme"):
    return sorted(till.all(Invoice, account=account), key=lambda invoice: invoice.month)


def seen(invoice, state="open", tax=0, **more):
    fields = {"reference": f"in_{invoice.account}_{invoice.month}", "total": invoice.total + tax, "tax": tax}
    return RailInvoice(state=state, **fields | more)
