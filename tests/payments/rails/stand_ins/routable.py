"""Routable, as its guides describe it. It publishes no spec, so requests are checked against the schemas here."""

import hmac
import json
import threading
from datetime import UTC, datetime
from uuid import uuid4

from jsonschema import Draft202012Validator
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.payments.rails.stand_ins.base import StandIn, Webhook

TOKEN, SECRET = "routable-token", "routable-webhook-secret"
COMPANY, MEMBER, FUNDS = "our-company", "our-team-member", "our-bank-account"

TEXT, FLAG = {"type": "string", "minLength": 1}, {"type": "boolean"}
DOLLARS = {"type": "string", "pattern": r"^\d+\.\d\d$"}


def shape(required, **optional):
    properties = required | optional
    return {"type": "object", "required": list(required), "properties": properties, "additionalProperties": False}


def write(required, **optional):
    return Draft202012Validator(shape(required | {"acting_team_member": {"const": MEMBER}}, **optional))


def some(item):
    return {"type": "array", "minItems": 1, "items": item}


CONTACT = shape(
    {"email": {"type": "string", "pattern": ".@."}, "first_name": TEXT, "last_name": TEXT},
    default_contact_for_company_management=TEXT,
    default_contact_for_payable_and_receivable=TEXT,
)
NEW_COMPANY = write(
    {
        "type": {"enum": ["business", "personal"]},
        "is_vendor": {"const": True},
        "is_customer": FLAG,
        "country_code": {"type": "string", "pattern": "^[A-Z]{2}$"},
        "contacts": some(CONTACT),
    },
    external_id=TEXT,
    collect_tax_form=FLAG,
    business_name=TEXT,
    display_name=TEXT,
)
INVITATION = write(
    {"get_links": {"const": True}, "send_invite_email": FLAG},
    confirmation_redirect_url=TEXT,
    request_payment_method=FLAG,
    request_tax_form=FLAG,
)
LINE = shape({"style": TEXT, "description": TEXT, "quantity": TEXT, "unit_price": DOLLARS, "amount": DOLLARS})
NEW_PAYABLE = write(
    {
        "type": {"const": "ach"},
        "delivery_method": {"const": "ach_standard"},
        "amount": DOLLARS,
        "currency_code": {"const": "USD"},
        "pay_to_company": TEXT,
        "pay_to_payment_method": TEXT,
        "withdraw_from_account": {"const": FUNDS},
        "line_items": some(LINE),
    },
    external_id=TEXT,
    reference=TEXT,
    send_on={"type": "string", "pattern": r"^\d{4}-\d\d-\d\d$"},
)


def problem(status, title, **more):
    return status, {"title": title, "status": status, "request_id": str(uuid4()), **more}


def signed(body, *, secret=SECRET, timestamp=None):
    timestamp = timestamp or datetime.now(UTC).isoformat()
    signature = hmac.new(secret.encode(), f"{timestamp}.".encode() + body, "sha256").hexdigest()
    headers = {"routable-signature": signature, "routable-signature-timestamp": timestamp}
    return Webhook(headers | {"content-type": "application/json"}, body)


def event(object_id, name="payable.status_changed", company_id=COMPANY):
    fields = {"event_name": name, "event_resource": name.partition(".")[0], "company_id": company_id}
    return signed(json.dumps(fields | {"object_id": object_id}).encode())


class RoutableStandIn(StandIn):
    """An external id is not unique here, so a client that does not look first pays twice once its key is forgotten."""

    name = "routable"

    def __init__(self):
        super().__init__()
        self.companies, self.payables = [], []
        """Oldest first: each is the body that made it, with an `id` and a `status`."""
        self.methods = {}
        """By company."""
        self.writes = []
        """The path, idempotency key and body of each."""
        self.rejects_payables = False
        self.page_size = 100
        self.clock = lambda: datetime.now(UTC)
        self._answers, self._links = {}, {}
        self._lock = threading.Lock()

    def settings(self):
        return {
            "api_token": TOKEN,
            "webhook_secret": SECRET,
            "company_id": COMPANY,
            "acting_team_member": MEMBER,
            "withdraw_from_account": FUNDS,
            "base_url": self.url,
        }

    def complete_onboarding(self, link):
        with self._lock:
            company = self._links[link]
            company["status"] = "accepted"
            for method in self.methods[company["id"]]:
                method["is_primary"] = False
            bank = {"id": str(uuid4()), "type": "bank", "is_primary": True, "is_valid": True, "is_archived": False}
            self.methods[company["id"]].append(bank)
        return event(company["id"], "company.invitation_accepted")

    def set_status(self, external_id, status):
        with self._lock:
            (payable,) = [payable for payable in self.payables if payable.get("external_id") == external_id]
            payable |= {"status": status, "status_changed_at": self.clock().isoformat()}
        return event(payable["id"])

    def fail_creation(self, external_id):
        """Routable had accepted it, and then could not make it."""
        with self._lock:
            (payable,) = [payable for payable in self.payables if payable.get("external_id") == external_id]
            self.payables.remove(payable)
        return event(payable["id"], "payable.creation_failed")

    def forge(self, webhook):
        return signed(webhook.body, secret="another-secret")

    def forget_idempotency_keys(self):
        """As after 24 hours."""
        with self._lock:
            self._answers.clear()

    def routes(self):
        return [
            self._route("GET", "companies", lambda query: self._list(self.companies, query)),
            self._route("POST", "companies", self._create_company, NEW_COMPANY),
            self._route("GET", "companies/{id}", lambda query, id: self._fetch(self.companies, id)),
            self._route("POST", "companies/{id}/invite", lambda body, id: self._invite(id, True), INVITATION),
            self._route("PATCH", "companies/{id}/invite", lambda body, id: self._invite(id, False), INVITATION),
            self._route("GET", "companies/{id}/payment-methods", self._list_methods),
            self._route("GET", "payables", self._list_payables),
            self._route("POST", "payables", self._create_payable, NEW_PAYABLE),
            self._route("GET", "payables/{id}", lambda query, id: self._fetch(self.payables, id)),
        ]

    def _route(self, method, path, handle, schema=None):
        def carry_out(request, given):
            if request.headers.get("authorization") != f"Bearer {TOKEN}":
                return problem(401, "Unauthorized")
            if schema is None:
                return handle(given, **request.path_params)
            self.writes.append((request.url.path, key := request.headers.get("idempotency-key"), given))
            if key in self._answers:
                return 200, self._answers[key]
            errors = [
                {"where": "body", "path": "".join(f"/{part}" for part in error.path), "detail": error.message}
                for error in schema.iter_errors(given)
            ]
            if errors:
                return problem(400, "Validation Error", errors=errors)
            status, answer = handle(given, **request.path_params)
            if key and status < 300:
                self._answers[key] = dict(answer)
            return status, answer

        async def endpoint(request):
            given = await request.json() if schema else request.query_params
            with self._lock:
                status, answer = carry_out(request, given)
                return JSONResponse(answer, status)

        return Route(f"/v1/{path}", endpoint, methods=[method])

    def _list(self, records, query):
        return 200, {"results": [record for record in records if record.get("external_id") == query["external_id"]]}

    def _list_payables(self, query):
        if "external_id" in query:
            return self._list(self.payables, query)
        found = self.payables
        if company := query.get("company"):
            found = [payable for payable in found if payable["pay_to_company"]["id"] == company]
        if since := query.get("status_changed_at.gte"):
            moment = datetime.fromisoformat
            found = [payable for payable in found if moment(payable["status_changed_at"]) >= moment(since)]
        size, page = min(self.page_size, int(query["page_size"])), int(query["page"])
        more = f"{self.url}/v1/payables?page={page + 1}" if len(found) > page * size else None
        return 200, {"results": found[(page - 1) * size : page * size], "links": {"next": more}}

    def _fetch(self, records, id):
        return next(((200, record) for record in records if record["id"] == id), problem(404, "Not Found"))

    def _create_company(self, body):
        if body["type"] == "business" and "business_name" not in body:
            return problem(400, "Validation Error", errors=[{"path": "/business_name", "detail": "field required"}])
        self.companies.append(company := body | {"id": str(uuid4()), "status": "added"})
        self.methods[company["id"]] = []
        return 201, company

    def _invite(self, id, is_first):
        status, company = self._fetch(self.companies, id)
        if status != 200:
            return status, company
        if is_first != (company["status"] == "added"):
            return problem(400, "General Error", detail=f"The company's status is {company['status']}.")
        self._links[link := f"{self.url}/onboarding/{uuid4()}"] = company
        if is_first:
            company["status"] = "invited"
            return 200, company | {"contacts": {"results": [{"links": {"invitation_url": link}}]}}
        # Routable's guide promises a link for each request, and does not name them.
        links = {"tax_form_invitation_url": f"{link}/tax-form", "payment_method_invitation_url": link}
        return 200, company | {"contacts": {"results": [{"links": {"self": f"{self.url}/v1/contacts/1"} | links}]}}

    def _list_methods(self, query, id):
        if id not in self.methods:
            return problem(404, "Not Found")
        methods = self.methods[id]
        if query.get("archival_status") == "not_archived":
            methods = [method for method in methods if not method["is_archived"]]
        if query.get("is_valid") == "true":
            methods = [method for method in methods if method["is_valid"]]
        return 200, {"results": methods}

    def _create_payable(self, body):
        if self.rejects_payables:
            return problem(400, "General Error", detail="The balance is too low.")
        banks = [method["id"] for method in self.methods.get(body["pay_to_company"], []) if method["type"] == "bank"]
        if body["pay_to_payment_method"] not in banks:
            return problem(400, "General Error", detail="The vendor has no such bank account.")
        times = dict.fromkeys(("created_at", "status_changed_at"), self.clock().isoformat())
        made = {"id": str(uuid4()), "status": "created", "pay_to_company": {"id": body["pay_to_company"]}}
        self.payables.append(payable := body | made | times)
        return 201, payable
