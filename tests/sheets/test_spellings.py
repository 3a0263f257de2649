"""No spelling of a model changes any result: one random story is told in the catalog's names, and again in others."""

from contextlib import suppress
from random import Random

import pytest

from tests.release.stored import plain
from tests.support import Clock
from tillbook import Ledger, TillbookError, Usage, usd

PROVIDERS = {"openai": ["openai"], "google": ["google", "gemini"], "x-ai": ["x-ai", "xai"], "fal": ["fal"]}
PRICED = {
    "openai/gpt-4o": ["gpt-4o", "gpt-4o-2024-08-06"],
    "openai/gpt-4o-2024-05-13": ["gpt-4o-2024-05-13", "gpt-4o-20240513"],
    "openai/gpt-4o-mini": ["gpt-4o-mini", "gpt-4o-mini-2024-07-18"],
    "google/gemini-2.5-flash": ["gemini-2.5-flash", "models/gemini-2.5-flash"],
    "x-ai/grok-3": ["grok-3"],
}
UNPRICED = {"google/my-tune": ["my-tune", "models/my-tune"], "fal/flux": ["flux"]}
MODELS = PRICED | UNPRICED
FIGURES = "id model requested_model alternatives models amount cost markup_bps markups payees spent held calls"


class CatalogsNames:
    def provider(self, name):
        return name

    def bare(self, model):
        return model.partition("/")[2]

    def name(self, model):
        return model

    def arguments(self, model):
        return {"model": model}


class OtherNames:
    def __init__(self, seed):
        self.choose = Random(seed).choice

    def in_any_case(self, text):
        return self.choose([str.lower, str.upper, str.title])(text)

    def provider(self, name):
        return self.in_any_case(self.choose(PROVIDERS[name]))

    def bare(self, model):
        return self.in_any_case(self.choose(MODELS.get(model, ["*"])))

    def name(self, model):
        full = f"{self.provider(model.partition('/')[0])}/{self.bare(model)}"
        return self.choose([full, self.bare(model)]) if model in PRICED else full

    def arguments(self, model):
        named = {
            "model": self.choose([self.name, self.bare])(model),
            "provider": self.provider(model.partition("/")[0]),
        }
        return self.choose([named, {"model": self.name(model)}])


class Story:
    def __init__(self, ledger, seed, names):
        self.ledger, self.random, self.names = ledger, Random(seed), names
        self.keys, self.holds, self.charges = [], [], []
        for account in ("acme", "ada"):
            ledger.create_account(account)
        ledger.grant("acme", usd(100), kind="purchased", reason="bought")

    def model(self, among=PRICED):
        return self.random.choice(list(among))

    def pattern(self):
        return self.names.name(self.model([*PRICED, "openai/*", "google/*", "x-ai/*"]))

    def caller(self):
        return self.random.choice([{"account": "acme"}, *({"key": key.secret} for key in self.keys[-1:])])

    def used(self):
        used = self.random.choice([{"amount": 900}, {"cost": 700}, {"usage": Usage(input_tokens=500)}])
        if self.random.random() < 0.7:
            used |= self.names.arguments(self.model(MODELS))
        if self.random.random() < 0.4:
            served = self.model()
            used["served_model"] = self.names.bare(served)
            if "model" not in used:
                used["provider"] = self.names.provider(served.partition("/")[0])
        return used

    def budget(self):
        limit, id = self.random.randrange(20_000), self.random.choice("abc")
        return self.ledger.set_budget(id, account="acme", limit=limit, window="day", model=self.pattern())

    def markup(self):
        return self.ledger.set_markup("acme", self.random.choice([None, 1000, 2500]), model=self.pattern())

    def listing(self):
        model = self.names.name(self.model())
        if self.random.random() < 0.3:
            return self.ledger.end_listing(model)
        return self.ledger.set_listing(model, owner="ada", kind="model", markup_bps=5000)

    def key(self):
        return kept(self.keys, self.ledger.create_key("acme", models=[self.pattern() for _ in range(3)]))

    def reserve(self):
        models = [self.names.name(model) for model in self.random.sample(list(PRICED), self.random.randint(1, 2))]
        size = self.random.choice([{"amount": 500}, {"input_tokens": 100, "max_output_tokens": 10}])
        return kept(self.holds, self.ledger.reserve(**self.caller(), model=models, **size))

    def settle(self):
        return self.holds and kept(self.charges, self.ledger.settle(self.holds.pop().id, **self.used()))

    def charge(self):
        return kept(self.charges, self.ledger.charge(**self.caller(), **self.used()))

    def record(self):
        return kept(self.charges, self.ledger.record("acme", **self.used()))

    def correct(self):
        return self.charges and self.ledger.correct(self.random.choice(self.charges).id, reason="wrong", **self.used())

    def price(self):
        return self.ledger.price(account="acme", **self.used())

    def report(self):
        return self.ledger.usage(by=["model"], model=self.names.name(self.model(MODELS)))

    def told(self, steps):
        rare = [self.budget, self.markup, self.listing, self.key, self.price, self.report]
        usual = [self.reserve, self.settle, self.charge, self.record, self.correct]
        for step in self.random.choices(rare + usual * 2, k=steps):
            try:
                yield step.__name__, figures(plain(step()))
            except TillbookError as refusal:
                yield step.__name__, refusal.code
            yield "budgets", figures(plain(self.ledger.budgets("acme")))
        yield "end", plain([self.ledger.usage(by=["model"]), self.ledger.earnings("ada"), self.ledger.audit()])


def kept(records, record):
    records.append(record)
    return record


def figures(answer):
    """What does not differ from one ledger to the next, as the ids that Tillbook makes do."""
    if isinstance(answer, list):
        return [figures(item) for item in answer]
    with suppress(KeyError):
        if "_" in answer["id"]:
            del answer["id"]
    return {name: answer[name] for name in FIGURES.split() if name in answer}


@pytest.mark.parametrize("seed", range(3))
def test_no_spelling_of_a_model_changes_any_result(seed):
    results = []
    for names in (CatalogsNames(), OtherNames(seed)):
        with Ledger(":memory:", clock=Clock(), background=False) as ledger:
            results.append(list(Story(ledger, seed, names).told(250)))
            assert ledger.audit().problems == []
    for expected, found in zip(*results, strict=True):
        assert found == expected
    assert {("charge", "forbidden"), ("charge", "budget_exceeded")} <= {
        one for one in results[0] if isinstance(one[1], str)
    }
