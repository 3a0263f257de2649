"""An LND node's invoices, held to its swagger files, and a source of the bitcoin price."""

import base64
import hashlib
import re
import secrets
import threading
import time
from functools import cache
from types import SimpleNamespace

import pytest
from jsonschema import Draft4Validator
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tests.payments.rails.stand_ins.base import Paying, StandIn
from tests.support import published

MACAROON = "0201036c6e64" + "5a" * 40
NODE_KEY = "17" * 32
PREFIXES = {"mainnet": "bc", "testnet": "tb", "signet": "tbs", "regtest": "bcrt"}
FORMATS = {"int64": r"^-?\d+$", "uint64": r"^\d+$", "byte": r"^([\w+/]{4})*([\w+/]{2}==|[\w+/]{3}=)?$"}


@cache
def swagger(name):
    """Made strict: as published, it allows any other field and leaves formats unchecked."""
    if spec := published(f"lnd/{name}.swagger.json"):
        for definition in spec["definitions"].values():
            definition.setdefault("additionalProperties", False)
            for field in definition.get("properties", {}).values():
                if field.get("format") in FORMATS:
                    field["pattern"] = FORMATS[field["format"]]
    return spec


def error(status, code, message):
    return status, {"code": code, "message": message, "details": []}


def to_base64(raw):
    return base64.b64encode(raw).decode()


class LightningStandIn(StandIn):
    name = "lightning"

    def __init__(self, network="regtest"):
        super().__init__()
        self.bolt11 = pytest.importorskip("bolt11", reason="bolt11 mints the invoices, and needs Python before 3.13")
        self.network = network
        self.price = '{"data": {"amount": "100000.00", "base": "BTC", "currency": "USD"}}'
        self.invoices = {}
        """By payment hash, in hex."""
        self._lock = threading.Lock()

    def settings(self):
        node = {"base_url": self.url, "macaroon": MACAROON, "network": self.network}
        return node | {"price_url": f"{self.url}/price", "price_path": "data.amount"}

    def routes(self):
        return [
            Route("/price", self._quote),
            self._route("lightning", "post", "/v1/invoices", self._add),
            self._route("lightning", "get", "/v1/invoices", self._list),
            self._route("lightning", "get", "/v1/invoice/{r_hash_str}", self._look_up),
            self._route("invoices", "post", "/v2/invoices/cancel", self._cancel),
        ]

    async def _quote(self, request):
        assert "grpc-metadata-macaroon" not in request.headers
        return Response(self.price, media_type="application/json")

    def _route(self, spec_name, method, path, work):
        spec = swagger(spec_name)
        operation = spec and spec["paths"][path][method]

        def check(described, message):
            validator = Draft4Validator(described["schema"] | {"definitions": spec["definitions"]})
            self.violations += [f"{path}: {problem.message}" for problem in validator.iter_errors(message)]

        async def endpoint(request):
            asked = await request.json() if method == "post" else request.path_params | dict(request.query_params)
            if spec and method == "post":
                check(operation["parameters"][0], asked)
            elif spec:
                known = {parameter["name"]: parameter for parameter in operation["parameters"]}
                for name, value in request.query_params.items():
                    if name not in known or not re.search(FORMATS.get(known[name].get("format"), ""), value):
                        self.violations.append(f"{path}: {name}={value}")
            if request.headers.get("grpc-metadata-macaroon") != MACAROON:
                status, answer = error(500, 2, "verification failed: signature mismatch after caveat verification")
            else:
                with self._lock:
                    status, answer = work(asked)
            if spec:
                check(operation["responses"]["200" if status == 200 else "default"], answer)
            return JSONResponse(answer, status)

        return Route(path, endpoint, methods=[method])

    def _add(self, asked):
        preimage = base64.b64decode(asked.get("r_preimage", "")) or secrets.token_bytes(32)
        if (payment_hash := hashlib.sha256(preimage).digest()).hex() in self.invoices:
            return error(500, 2, "invoice with payment hash already exists")
        now, expiry, secret = int(time.time()), int(asked.get("expiry", 0)) or 86_400, secrets.token_bytes(32)
        tags = {"p": payment_hash.hex(), "s": secret.hex(), "d": asked.get("memo", ""), "x": expiry}
        amount = self.bolt11.MilliSatoshi(asked.get("value_msat", 0))
        unsigned = self.bolt11.Bolt11(PREFIXES[self.network], now, self.bolt11.Tags.from_dict(tags), amount)
        added = {
            "r_hash": to_base64(payment_hash),
            "payment_request": self.bolt11.encode(unsigned, NODE_KEY),
            "add_index": str(len(self.invoices) + 1),
            "payment_addr": to_base64(secret),
        }
        self.invoices[payment_hash.hex()] = added | {
            "r_preimage": to_base64(preimage),
            "value_msat": str(amount),
            "creation_date": str(now),
            "expiry": str(expiry),
            "memo": asked.get("memo", ""),
            "settle_date": "0",
            "amt_paid_msat": "0",
            "state": "OPEN",
        }
        return 200, added

    def _list(self, asked):
        after, since = int(asked.get("index_offset", 0)), int(asked.get("creation_date_start", 0))
        found = [
            dict(invoice)
            for invoice in self.invoices.values()
            if int(invoice["add_index"]) > after and int(invoice["creation_date"]) >= since
        ][: int(asked.get("num_max_invoices", 0)) or 100]
        first, last = (found[0]["add_index"], found[-1]["add_index"]) if found else ("0", "0")
        return 200, {"invoices": found, "first_index_offset": first, "last_index_offset": last}

    def _look_up(self, asked):
        invoice = self.invoices.get(asked["r_hash_str"])
        return (200, dict(invoice)) if invoice else error(404, 5, "unable to locate invoice")

    def _cancel(self, asked):
        invoice = self.invoices[base64.b64decode(asked["payment_hash"]).hex()]
        if invoice["state"] == "SETTLED":
            return error(500, 2, "invoice already settled")
        invoice["state"] = "CANCELED"
        return 200, {}

    def scan(self, top_up):
        """What a wallet reads from the link."""
        return self.bolt11.decode(top_up.url.removeprefix("lightning:"))

    def asked(self, top_up):
        return self.scan(top_up).amount_msat // 1000, "BTC"

    def pay(self, top_up, *, local_amount=None, state="SETTLED"):
        """As LND does, it turns down too little and keeps too much."""
        scanned = self.scan(top_up)
        sent = scanned.amount_msat if local_amount is None else local_amount * 1000
        with self._lock:
            invoice = self.invoices[scanned.payment_hash]
            if invoice["state"] in ("OPEN", "ACCEPTED") and sent >= scanned.amount_msat:
                invoice |= {"state": state, "amt_paid_msat": str(sent)}
                invoice["settle_date"] = str(int(time.time()) if state == "SETTLED" else 0)
        return Paying(scanned.payment_hash, [])

    def sell(self, memo, satoshis=25_000):
        """Another program on the node is paid. Answers with the payment hash."""
        with self._lock:
            _, added = self._add({"memo": memo, "value_msat": satoshis * 1000})
        return self.pay(SimpleNamespace(url=added["payment_request"])).payment_id

    def abandon(self, top_up):
        with self._lock:
            self._cancel({"payment_hash": self.invoices[self.scan(top_up).payment_hash]["r_hash"]})
        return []
