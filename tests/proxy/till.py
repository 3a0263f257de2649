"""One customer's view of a server with a proxy, and the operator's view of that customer."""

from contextlib import ExitStack, contextmanager

from tests.proxy.formats import OUTPUT, PROMPT
from tests.support import eventually, run_sql
from tillbook import usd

OPERATOR_KEY = "sk-the-operators-own-key"


def configuration(url, proxy=None, pricing=None, **of_providers):
    """A token of the local model costs 1 µ$ on the way in, and 100 µ$ on the way out."""
    names = ("openai", "anthropic", "google", "groq", "deepseek", "openrouter", "local")
    providers = {name: {"base_url": f"{url}/{name}", "api_key": OPERATOR_KEY, **of_providers} for name in names}
    providers["openai"]["byok"] = True
    pricing = {"models": {"local/llama": {"input_mtok": "1", "output_mtok": "100"}}, **(pricing or {})}
    return {"providers": providers, "proxy": {"wait_seconds": 0, **(proxy or {})}, "pricing": pricing}


class Till:
    def __init__(self, ledger, http, database, account, credit):
        self.ledger, self.http, self.database, self.account = ledger, http, database, account
        self.url = str(http.base_url)
        ledger.create_account(account)
        if usd(credit):
            ledger.grant(account, usd(credit), reason="welcome")
        self.key = ledger.create_key(account).secret

    def sdk(self, api, is_async=False, **options):
        return api.client(f"{self.url}/proxy", self.key, is_async, **options)

    def post(self, api, stream=False, headers=None, **more):
        return self.http.post(**self._request(api, stream, headers, more))

    def stream(self, api, headers=None, **more):
        return self.http.stream("POST", **self._request(api, True, headers, more))

    def get(self, path):
        return self.http.get(path, headers=self.headers)

    @property
    def headers(self):
        return {"authorization": f"Bearer {self.key}"}

    def _request(self, api, stream, headers, more):
        path, body = api.request(stream, **more)
        return {"url": f"/proxy/{api.provider}{path}", "json": body, "headers": self.headers | (headers or {})}

    def holds(self):
        return list(self.ledger.holds(self.account))

    def charges(self):
        return list(self.ledger.charges(self.account))

    def reviews(self):
        return [review.kind for review in self.ledger.reviews() if review.account == self.account]

    def balance(self):
        return self.ledger.balance(self.account).balance

    def charge(self):
        """The only one, once it is there."""
        [charge] = eventually(self.charges)
        return charge

    def assert_exact(self, calls=1):
        """So many of the usual answers are already billed, by the usage that they reported."""
        billed = [(c.usage.input_tokens, c.usage.output_tokens, c.estimated, c.amount > 0) for c in self.charges()]
        assert billed == [(PROMPT, OUTPUT, False, True)] * calls
        assert not self.holds()

    def assert_estimated(self, output):
        charge = self.charge()
        assert (charge.estimated, charge.usage.output_tokens) == (True, output)
        assert charge.usage.input_tokens > 0
        assert charge.amount > 0

    def assert_free(self, reviews=()):
        assert (self.holds(), self.charges(), self.reviews()) == ([], [], list(reviews))

    @contextmanager
    def outage(self):
        run_sql(self.database, "alter table accounts rename to away")
        try:
            yield
        finally:
            run_sql(self.database, "alter table away rename to accounts")

    @contextmanager
    def outage_once_held(self, provider):
        """The ledger fails after the next hold is placed, and before the provider answers."""
        with ExitStack() as stack:
            provider.will(before=lambda: stack.enter_context(self.outage()))
            yield


def read_until(pieces, text):
    received = b""
    while text.encode() not in received:
        received += next(pieces)
    return received
