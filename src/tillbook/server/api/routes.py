"""Every operation's route, and who may use it. The endpoints, `/v1/batch` and the OpenAPI document follow from this."""

from functools import cached_property
from typing import Annotated, Any

import msgspec

from tillbook.access.operations import own as own_reads
from tillbook.access.operations import sign_ins
from tillbook.backends import reads
from tillbook.core import admin_commands as admin
from tillbook.creators import commands as earning_commands
from tillbook.engine import commands
from tillbook.engine.commands import Candidates, Operation
from tillbook.leases import commands as lease_commands
from tillbook.payments import commands as payment_commands
from tillbook.payments.operations import reads as payment_reads
from tillbook.payments.operations import restores as restore_reads
from tillbook.prices.operations import books as price_operations
from tillbook.pricing.estimate import Demand
from tillbook.pricing.fields import Name
from tillbook.pricing.price import Used
from tillbook.reconcile import commands as bill_commands
from tillbook.statements import operations as book_reads

ADMIN = ("admin",)
READERS = ("admin", "read-only")
GATEWAYS = ("admin", "gateway")
TOKENS = ("admin", "gateway", "read-only")
ANYONE = (*TOKENS, "customer")

_SET_BY_THE_SERVER = ("secret_hash", "caller", "offer", "min_amount", "by_customer", "finding")
_IN_THE_PATH = ("lease_id", "hold_id", "charge_id", "review_id", "payment_id", "id", "name", "model")
_RESPONSE = Annotated[dict[str, Any], msgspec.Meta(description="a provider's response; its model and usage suffice")]
_REQUEST = Annotated[dict[str, Any], msgspec.Meta(description="the request that will go to the provider")]


class Route:
    def __init__(self, method: str, path: str, kind: type[Operation[Any]], roles: tuple[str, ...]) -> None:
        self.method, self.path, self.kind, self.roles = method, path, kind, roles
        self.name = str(kind.__struct_config__.tag)
        self.is_write = "idempotency_key" in kind.__struct_fields__
        self.has_body = method in ("POST", "PUT")
        candidates = ("id", "account") if path.startswith("/v1/accounts/") else _IN_THE_PATH
        named = (name for name in candidates if name in self.arguments)
        self.id_argument = next(named) if "{id}" in path else None

    @cached_property
    def arguments(self) -> dict[str, tuple[Any, Any]]:
        """The type and default of each, under its Python name. What the operation nests, a caller gives flat."""
        arguments = _fields(self.kind)
        if arguments.pop("used", None):
            arguments |= {"response": (_RESPONSE | None, None), **_fields(Used)}
        if arguments.pop("demand", None):
            arguments |= {"model": (Name | Candidates | None, None), "request": (_REQUEST | None, None)}
            arguments |= _fields(Demand)
        if self.kind is admin.CreateToken:
            del arguments["account"]
        return {name: field for name, field in arguments.items() if name not in _SET_BY_THE_SERVER}


def _fields(kind: type[msgspec.Struct]) -> dict[str, tuple[Any, Any]]:
    return {
        field.encode_name: (field.type | None, None) if field.default == "" else (field.type, field.default)
        for field in msgspec.structs.fields(kind)
    }


# They are matched in this order, so the busiest come first.
ROUTES = [
    Route("POST", "/v1/holds", commands.Reserve, GATEWAYS),
    Route("POST", "/v1/holds/{id}/settle", commands.Settle, GATEWAYS),
    Route("POST", "/v1/holds/{id}/heartbeat", commands.Heartbeat, GATEWAYS),
    Route("POST", "/v1/holds/{id}/release", commands.Release, GATEWAYS),
    Route("POST", "/v1/leases", lease_commands.OpenLease, GATEWAYS),
    Route("POST", "/v1/leases/{id}/draws", lease_commands.DrawOnLease, GATEWAYS),
    Route("POST", "/v1/leases/{id}/holds", lease_commands.HoldFromLease, GATEWAYS),
    Route("GET", "/v1/leases/recalls", reads.GetRecalls, GATEWAYS),
    Route("GET", "/v1/holds/{id}", reads.GetHold, TOKENS),
    Route("POST", "/v1/charges", commands.ChargeNow, GATEWAYS),
    Route("POST", "/v1/records", commands.RecordUsage, GATEWAYS),
    Route("GET", "/v1/charges/{id}", reads.GetCharge, TOKENS),
    Route("POST", "/v1/charges/{id}/refunds", commands.Refund, ADMIN),
    Route("POST", "/v1/charges/{id}/corrections", commands.Correct, ADMIN),
    Route("POST", "/v1/price", reads.GetPrice, TOKENS),
    Route("GET", "/v1/me", own_reads.GetIdentity, ANYONE),
    Route("GET", "/v1/me/requests/{id}", own_reads.GetOwnRequest, ("customer",)),
    Route("GET", "/v1/accounts/{id}/balance", reads.GetBalance, ANYONE),
    Route("POST", "/v1/accounts", commands.CreateAccount, ADMIN),
    Route("GET", "/v1/accounts", reads.ListAccounts, READERS),
    Route("GET", "/v1/accounts/{id}", reads.GetAccount, READERS),
    Route("PUT", "/v1/accounts/{id}/credit-limit", commands.SetCreditLimit, ADMIN),
    Route("PUT", "/v1/accounts/{id}/low-balance", commands.SetLowBalance, ADMIN),
    Route("POST", "/v1/accounts/{id}/pause", commands.Pause, ADMIN),
    Route("POST", "/v1/accounts/{id}/resume", commands.Resume, ADMIN),
    Route("POST", "/v1/accounts/{id}/grants", commands.GrantCredit, ADMIN),
    Route("GET", "/v1/accounts/{id}/grants", reads.ListGrants, READERS),
    Route("POST", "/v1/accounts/{id}/adjustments", commands.Adjust, ADMIN),
    Route("PUT", "/v1/accounts/{id}/allowance", commands.SetAllowance, ADMIN),
    Route("DELETE", "/v1/accounts/{id}/allowance", commands.EndAllowance, ADMIN),
    Route("GET", "/v1/accounts/{id}/entries", reads.ListEntries, READERS),
    Route("GET", "/v1/accounts/{id}/holds", reads.ListHolds, TOKENS),
    Route("GET", "/v1/accounts/{id}/charges", reads.ListCharges, TOKENS),
    Route("POST", "/v1/accounts/{id}/keys", admin.CreateKey, ADMIN),
    Route("GET", "/v1/accounts/{id}/keys", reads.ListKeys, READERS),
    Route("DELETE", "/v1/keys/{id}", admin.RevokeKey, ADMIN),
    Route("POST", "/v1/tokens", admin.CreateToken, ADMIN),
    Route("GET", "/v1/tokens", reads.ListTokens, ADMIN),
    Route("GET", "/v1/budgets", reads.ListBudgets, TOKENS),
    Route("PUT", "/v1/budgets/{id}", admin.SetBudget, ADMIN),
    Route("GET", "/v1/budgets/{id}", reads.GetBudget, TOKENS),
    Route("DELETE", "/v1/budgets/{id}", admin.DeleteBudget, ADMIN),
    Route("POST", "/v1/accounts/{id}/topups", payment_commands.OpenTopUp, ("admin", "customer")),
    Route("POST", "/v1/accounts/{id}/portal-links", sign_ins.CreatePortalLink, ADMIN),
    Route("GET", "/v1/accounts/{id}/topups", payment_reads.ListTopUps, READERS),
    Route("GET", "/v1/topups/{id}", payment_reads.GetTopUp, READERS),
    Route("POST", "/v1/topups/{id}/check", payment_reads.CheckTopUp, ADMIN),
    Route("POST", "/v1/accounts/{id}/payments", payment_commands.RecordPayment, ADMIN),
    Route("GET", "/v1/accounts/{id}/payments", payment_reads.ListPayments, READERS),
    Route("GET", "/v1/payments/{id}", payment_reads.GetPayment, READERS),
    Route("POST", "/v1/payments/{id}/refunds", payment_commands.RefundPayment, ADMIN),
    Route("POST", "/v1/accounts/{id}/card", payment_commands.SaveCard, ADMIN),
    Route("DELETE", "/v1/accounts/{id}/card", payment_commands.ForgetCard, ADMIN),
    Route("PUT", "/v1/accounts/{id}/auto-refill", payment_commands.SetAutoRefill, ADMIN),
    Route("DELETE", "/v1/accounts/{id}/auto-refill", payment_commands.EndAutoRefill, ADMIN),
    Route("PUT", "/v1/accounts/{id}/currency", payment_commands.SetCurrency, ADMIN),
    Route("POST", "/v1/rails/reconcile", payment_reads.ReconcileRails, ADMIN),
    Route("GET", "/v1/restore", restore_reads.GetRestore, READERS),
    Route("GET", "/v1/restore/keys", restore_reads.ListRestoredKeys, ADMIN),
    Route("POST", "/v1/restore/catch-up", restore_reads.CatchUpWithRails, ADMIN),
    Route("POST", "/v1/restore/confirm", restore_reads.ConfirmRail, ADMIN),
    Route("POST", "/v1/restore/resume-refills", restore_reads.ResumeRefills, ADMIN),
    Route("GET", "/v1/rates", payment_reads.ListRates, TOKENS),
    Route("POST", "/v1/rates/update", payment_reads.UpdateRates, ADMIN),
    Route("PUT", "/v1/listings/{id}", earning_commands.SetListing, ADMIN),
    Route("DELETE", "/v1/listings/{id}", earning_commands.EndListing, ADMIN),
    Route("GET", "/v1/listings", payment_reads.ListListings, READERS),
    Route("GET", "/v1/accounts/{id}/earnings", payment_reads.GetEarnings, READERS),
    Route("POST", "/v1/accounts/{id}/onboarding-links", payment_reads.OnboardCreator, ADMIN),
    Route("POST", "/v1/accounts/{id}/payouts", earning_commands.PayOut, ADMIN),
    Route("GET", "/v1/accounts/{id}/payouts", payment_reads.ListPayouts, READERS),
    Route("GET", "/v1/payouts/{id}", payment_reads.GetPayout, READERS),
    Route("POST", "/v1/payouts/{id}/cancel", earning_commands.CancelPayout, ADMIN),
    Route("GET", "/v1/usage", reads.ReportUsage, READERS),
    Route("GET", "/v1/reviews", reads.ListReviews, READERS),
    Route("GET", "/v1/reviews/{id}/holds", reads.ListReviewHolds, READERS),
    Route("POST", "/v1/reviews/{id}/resolve", commands.ResolveReview, ADMIN),
    Route("GET", "/v1/outbox", reads.ListOutbox, READERS),
    Route("POST", "/v1/outbox/{id}/retry", admin.RetryMessage, ADMIN),
    Route("POST", "/v1/outbox/{id}/resolve", admin.ResolveMessage, ADMIN),
    Route("PUT", "/v1/accounts/{id}/markup", bill_commands.SetMarkup, ADMIN),
    Route("POST", "/v1/accounts/{id}/opening-balances", bill_commands.OpenBalance, ADMIN),
    Route("POST", "/v1/prices/update", price_operations.UpdatePrices, ADMIN),
    Route("GET", "/v1/prices/held", price_operations.ListHeldPrices, READERS),
    Route("GET", "/v1/prices/books", price_operations.ListPriceBooks, READERS),
    Route("GET", "/v1/prices/changes", price_operations.DiffPrices, READERS),
    Route("GET", "/v1/prices/settings", price_operations.ListPriceSettings, READERS),
    Route("PUT", "/v1/prices/settings", price_operations.ApplyPricing, ADMIN),
    Route("PUT", "/v1/prices/markup", price_operations.SetDefaultMarkup, ADMIN),
    Route("PUT", "/v1/prices/models/{id}", price_operations.SetPrice, ADMIN),
    Route("DELETE", "/v1/prices/models/{id}", price_operations.RemovePrice, ADMIN),
    Route("PUT", "/v1/prices/aliases/{id}", price_operations.SetAlias, ADMIN),
    Route("DELETE", "/v1/prices/aliases/{id}", price_operations.RemoveAlias, ADMIN),
    Route("POST", "/v1/prices/rollback", price_operations.RollBackPrices, ADMIN),
    Route("POST", "/v1/prices/reprice", price_operations.Reprice, ADMIN),
    Route("POST", "/v1/reconciliations", book_reads.Reconcile, ADMIN),
    Route("GET", "/v1/runs", book_reads.ListRuns, READERS),
    Route("GET", "/v1/statement", book_reads.GetStatement, READERS),
    Route("GET", "/v1/trial-balance", book_reads.GetTrialBalance, READERS),
    Route("GET", "/v1/size", book_reads.GetSize, READERS),
    Route("GET", "/v1/journal", book_reads.ListJournal, READERS),
    Route("GET", "/v1/charges", book_reads.ListCalls, READERS),
    Route("GET", "/v1/transfers", book_reads.ListTransfers, READERS),
    Route("POST", "/v1/run-due", reads.RunDue, ADMIN),
    Route("GET", "/v1/audit", book_reads.RunAudit, READERS),
]

BY_NAME = {route.name: route for route in ROUTES}
