"""Small catalogs in the JSON of genai-prices, for a provider called lab."""

import json
from pathlib import Path

from tillbook import Usage

ONE, TWO = "lab/one", "lab/two"
USAGE = Usage(input_tokens=1_000, output_tokens=100)
"""2,000 µ$ on `ONE` and 4,000 on `TWO`."""


def model(id, prices, **fields):
    return {"id": id, "match": {"equals": id}, "prices": prices, **fields}


def provider(id, *models, **fields):
    return {"id": id, "name": id, "api_pattern": id, "models": list(models), **fields}


def lab(*more, **prices_of_one):
    prices = {"input_mtok": 1, "output_mtok": 10} | prices_of_one
    one = model("one", {key: price for key, price in prices.items() if price is not None}, match={"starts_with": "one"})
    return [provider("lab", *more, one, model("two", {"input_mtok": 2, "output_mtok": 20}))]


def saved(catalog, folder="."):
    (path := Path(folder) / "prices.json").write_text(json.dumps(catalog))
    return path


def updater(ledger, folder):
    """Stores the usual prices of lab as book 2, and answers with a function that takes others."""

    def update(catalog=None, *, dry_run=False, **prices_of_one):
        return ledger.update_prices(file=saved(catalog or lab(**prices_of_one), folder), dry_run=dry_run)

    update()
    return update
