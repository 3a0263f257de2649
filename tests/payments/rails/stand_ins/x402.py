"""The official x402 facilitator over a stub of the chain, and the official client as the customer.

x402 publishes no schema, so messages are held to the SDK's own models. The SDK takes seconds to import, and is
imported where it is used.
"""

import base64
import json

import requests
from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tests.payments.rails.stand_ins.base import Paying, StandIn
from tests.payments.rails.stand_ins.usdc import Chain

NETWORKS = {"base": "eip155:8453", "base-sepolia": "eip155:84532"}
TOKEN = "the-facilitator-token"
PAY_TO = "0x209693Bc6afc0C5328bA36FaF03C514EF312287C"


class X402StandIn(StandIn):
    name = "x402"

    def __init__(self, network="base-sepolia"):
        from eth_account import Account
        from x402 import x402ClientSync, x402FacilitatorSync
        from x402.mechanisms.evm.default_assets import get_default_asset
        from x402.mechanisms.evm.exact import ExactEvmClientScheme, ExactEvmFacilitatorScheme

        super().__init__()
        self.network = network
        self.refusal_status = 200
        self.chain = Chain(get_default_asset(NETWORKS[network])["asset"], int(NETWORKS[network].split(":")[1]))
        self.facilitator = x402FacilitatorSync()
        self.facilitator.register([NETWORKS[network]], ExactEvmFacilitatorScheme(self.chain))
        wallet = Account.create()
        self.payer = wallet.address.lower()
        self.chain.balances[self.payer] = 10**12
        self.client = x402ClientSync().register(NETWORKS[network], ExactEvmClientScheme(wallet))
        self.client.set_spend_controls({"max_amount_per_payment": False})

    @property
    def received(self):
        return self.chain.balances[PAY_TO.lower()]

    def settings(self):
        return {"facilitator_url": self.url, "facilitator_token": TOKEN, "pay_to": PAY_TO, "network": self.network}

    def routes(self):
        return [
            Route("/verify", self._facilitate, methods=["POST"]),
            Route("/settle", self._facilitate, methods=["POST"]),
            Route("/rpc", self._answer_as_a_node, methods=["POST"]),
        ]

    async def _answer_as_a_node(self, request):
        asked = await request.json()
        assert (asked["jsonrpc"], request.headers.get("authorization")) == ("2.0", None)
        try:
            outcome = {"result": getattr(self.chain, asked["method"])(*asked["params"])}
        except ValueError as error:
            outcome = {"error": {"code": -32005, "message": str(error)}}
        return JSONResponse({"jsonrpc": "2.0", "id": asked["id"]} | outcome)

    async def _facilitate(self, request):
        from x402.schemas import SettleRequest, VerifyRequest

        if request.headers.get("authorization") != f"Bearer {TOKEN}":
            return Response("Unauthorized", 401)
        is_settle = request.url.path == "/settle"
        asked = self._read(SettleRequest if is_settle else VerifyRequest, await request.json())
        step = self.facilitator.settle if is_settle else self.facilitator.verify
        outcome = await run_in_threadpool(step, asked.payment_payload, asked.payment_requirements)
        is_good = outcome.success if is_settle else outcome.is_valid
        return JSONResponse(outcome.model_dump(exclude_none=True), 200 if is_good else self.refusal_status)

    def _read(self, model, message):
        """The models forgive unknown and misspelt fields, which a trip there and back brings out."""
        parsed = model.model_validate(message)
        if parsed.model_dump(exclude_none=True) != message:
            self.violations.append(f"not a {model.__name__}: {message}")
        return parsed

    def visit(self, top_up, signature=None):
        from x402.schemas import SettleResponse

        with requests.Session() as session:
            session.trust_env = False
            answer = session.get(top_up.url, headers={"PAYMENT-SIGNATURE": signature}, timeout=60)
        if receipt := answer.headers.get("PAYMENT-RESPONSE"):
            self._read(SettleResponse, decoded(receipt))
        return answer

    def sign(self, top_up, **other_terms):
        """A PAYMENT-SIGNATURE for what the top-up's page asks."""
        from x402.http import encode_payment_signature_header
        from x402.schemas import PaymentRequired

        required = self._read(PaymentRequired, decoded(self.visit(top_up).headers["PAYMENT-REQUIRED"]))
        required.accepts = [required.accepts[0].model_copy(update=other_terms)]
        return encode_payment_signature_header(self.client.create_payment_payload(required))

    def asked(self, top_up):
        [terms] = decoded(self.visit(top_up).headers["PAYMENT-REQUIRED"])["accepts"]
        return int(terms["amount"]), terms["extra"]["name"]

    def pay(self, top_up, *, local_amount=None):
        """Another amount is refused, and moves no money."""
        signature = self.sign(top_up, **({} if local_amount is None else {"amount": str(local_amount)}))
        self.visit(top_up, signature)
        return Paying(self.payment_id(signature), [])

    def payment_id(self, signature):
        nonce = decoded(signature)["payload"]["authorization"]["nonce"]
        return f"{NETWORKS[self.network]}:{self.chain.usdc}:{self.payer}:{nonce}"

    def abandon(self, top_up):
        """The facilitator never hears of an unpaid top-up, so only time ends it."""
        return []


def decoded(header):
    return json.loads(base64.b64decode(header))
