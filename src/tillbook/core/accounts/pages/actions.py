"""What an operator can do to an account. Each action has a form and a command."""

from datetime import UTC, date, datetime, time

from starlette.responses import Response

from tillbook.access.operations.keys import RevokeKey
from tillbook.access.operations.sign_ins import CreatePortalLink
from tillbook.core.accounts.catching_up import current_account
from tillbook.core.accounts.operations import CreateAccount, Pause, Resume
from tillbook.core.budgets.operations.changes import DeleteBudget, SetBudget
from tillbook.core.budgets.records import CUSTOMERS_OWN
from tillbook.core.credit.operations.grants import Adjust, GrantCredit
from tillbook.creators.operations.payouts import CancelPayout, PayOut
from tillbook.errors import InvalidRequest
from tillbook.money.amounts import usd
from tillbook.payments.operations.payments import RefundPayment
from tillbook.server.console import ACCOUNTS
from tillbook.web.kit.formats import exact, link
from tillbook.web.kit.forms import WINDOWS, Field, Form
from tillbook.web.kit.rendering import go_to
from tillbook.web.kit.site import Site
from tillbook.web.kit.visit import Visit

REASON = Field("reason", "Reason", hint="It stays in the journal. The customer does not see it.")


def add_to(site: Site) -> None:
    site.action("/new-account", _create, _create_form)
    site.action("/accounts/{id}/grant", _grant, _grant_form)
    site.action("/accounts/{id}/adjust", _adjust, _adjust_form)
    site.action("/accounts/{id}/pause", _pause)
    site.action("/accounts/{id}/resume", _resume)
    site.action("/accounts/{id}/portal", _open_portal)
    site.action("/accounts/{id}/new-key", _create_key, _key_form)
    site.action("/keys/{id}/revoke", _revoke_key, _revoke_form)
    site.action("/accounts/{id}/new-budget", _set_budget, _budget_form)
    site.action("/budgets/{id}/delete", _delete_budget, _delete_form)
    site.action("/payments/{id}/refund", _refund_payment, _refund_form)
    site.action("/accounts/{id}/pay-out", _pay_out, _payout_form)
    site.action("/payouts/{id}/cancel", _cancel_payout)


def optional_usd(visit: Visit, name: str, least: int = 1) -> int | None:
    """A command's own refusal would speak of micro-dollars, to someone who typed dollars."""
    amount = usd(text) if (text := visit.form.get(name)) else None
    if amount is not None and amount < least:
        raise InvalidRequest(f"The {name.replace('_', ' ')} must be {'above' if least else 'at least'} $0.00.")
    return amount


async def _create_form(visit: Visit) -> Form:
    fields = [
        Field("id", "Account id", hint="Your own name for the customer. It cannot be changed."),
        Field(
            "credit_limit", "Credit limit", hint="Dollars that it may spend below zero, or unlimited.", is_optional=True
        ),
    ]
    return Form("New account", "An account holds one customer's credit.", fields, "Create account", ACCOUNTS)


async def _create(visit: Visit) -> Response:
    is_unlimited = visit.form.get("credit_limit", "").lower() == "unlimited"
    limit = "unlimited" if is_unlimited else optional_usd(visit, "credit_limit", 0)
    account = await visit.run(CreateAccount, id=visit.form.get("id"), credit_limit=limit)
    is_old = account.replayed and (visit.now - account.created_at).total_seconds() > 10
    return go_to(link(ACCOUNTS, account.id, done="existed" if is_old else "created"))


async def _grant_form(visit: Visit) -> Form:
    kinds = {"promotional": "Promotional", "purchased": "Purchased: you were paid elsewhere"}
    fields = [
        Field("amount", "Amount in dollars", "money"),
        Field("kind", "Kind", "choice", choices=kinds),
        Field("expires", "Expires", "date", "As that day begins, in UTC.", is_optional=True),
        REASON,
    ]
    return Form("Grant credit", await _standing(visit), fields, "Grant credit", link(ACCOUNTS, visit.id()))


async def _grant(visit: Visit) -> Response:
    try:
        expires_at = (
            datetime.combine(date.fromisoformat(day), time(), UTC) if (day := visit.form.get("expires")) else None
        )
    except ValueError:
        raise InvalidRequest("Write the day of expiry like 2027-01-31.") from None
    terms = {"kind": visit.form.get("kind"), "reason": visit.form.get("reason"), "expires_at": expires_at}
    await visit.run(GrantCredit, account=visit.id(), amount=optional_usd(visit, "amount"), **terms)
    return go_to(link(ACCOUNTS, visit.id(), done="booked"))


async def _adjust_form(visit: Visit) -> Form:
    fields = [Field("amount", "Amount in dollars", hint="5 adds promotional credit, and -5 takes credit away."), REASON]
    return Form("Adjust the balance", await _standing(visit), fields, "Adjust", link(ACCOUNTS, visit.id()))


async def _adjust(visit: Visit) -> Response:
    amount = usd(visit.form.get("amount", ""))
    await visit.run(Adjust, account=visit.id(), amount=amount, reason=visit.form.get("reason"))
    return go_to(link(ACCOUNTS, visit.id(), done="booked"))


async def _pause(visit: Visit) -> Response:
    return go_to(link(ACCOUNTS, (await visit.run(Pause, account=visit.id())).id))


async def _resume(visit: Visit) -> Response:
    return go_to(link(ACCOUNTS, (await visit.run(Resume, account=visit.id())).id))


async def _open_portal(visit: Visit) -> Response:
    base_url = visit.ledger.config.public_url or str(visit.request.base_url)
    made = await visit.ledger.call(CreatePortalLink, account=visit.id(), base_url=base_url, caller=visit.token)
    text = f"For ten minutes, this link signs anyone in to the portal as {made.account}."
    return visit.page(
        "message.html", title="Portal link", text=text, secret=made.url, onward=("Open the portal", made.url)
    )


async def _key_form(visit: Visit) -> Form:
    about = f"It lets {(await current_account(visit.ledger.services, visit.id())).id} call through the proxy."
    return Form(
        "New key", about, [Field("name", "Name", hint="The customer sees it.")], "Create key", _access(visit.id())
    )


async def _create_key(visit: Visit) -> Response:
    secret, text = await visit.create_key(visit.id()), "Copy it now. It is not stored, and cannot be shown later."
    return visit.page(
        "message.html", title="The new key", text=text, secret=secret, onward=("Done", _access(visit.id()))
    )


async def _revoke_form(visit: Visit) -> Form:
    key = await visit.queries.key(visit.id())
    about = f"Calls with {key.name or key.id} will be refused. This cannot be undone."
    return Form("Revoke this key?", about, [], "Revoke key", _access(key.account))


async def _revoke_key(visit: Visit) -> Response:
    key = await visit.run(RevokeKey, id=visit.id())
    return go_to(link(ACCOUNTS, key.account, "access", done="saved") if key.account else ACCOUNTS)


async def _budget_form(visit: Visit) -> Form:
    each = {"": "All calls together", "key": "Each key", "user": "Each user", "run": "Each run"}
    fields = [
        Field("id", "Name", hint="A budget of this account with the same name is replaced."),
        Field("limit", "Limit in dollars", "money"),
        Field("window", "Window", "choice", choices=WINDOWS | {"lifetime": "Lifetime"}),
        Field("per", "Applies to", "choice", choices=each),
        Field("model", "Model", hint="Such as gpt-4o, or openai/* for all of a provider's.", is_optional=True),
    ]
    return Form("New budget", await _standing(visit), fields, "Set budget", _access(visit.id()))


async def _set_budget(visit: Visit) -> Response:
    if visit.form.get("id", "").startswith(CUSTOMERS_OWN):
        raise InvalidRequest(f"Choose another name: the customer can delete a budget that begins with {CUSTOMERS_OWN}")
    terms = {name: visit.form.get(name) for name in ("id", "window", "per", "model")}
    await visit.run(SetBudget, account=visit.id(), limit=optional_usd(visit, "limit", 0), **terms)
    return go_to(link(ACCOUNTS, visit.id(), "access", done="saved"))


async def _delete_form(visit: Visit) -> Form:
    budget = await visit.queries.budget(visit.id())
    about = f"{budget.id} will no longer limit any call."
    return Form("Delete this budget?", about, [], "Delete budget", _access(budget.account))


async def _delete_budget(visit: Visit) -> Response:
    account = visit.query("account")  # A second click finds no budget to take it from.
    await visit.run(DeleteBudget, id=visit.id(), account=account or None)
    return go_to(link(ACCOUNTS, account, "access", done="saved") if account else ACCOUNTS)


async def _refund_form(visit: Visit) -> Form:
    payment = await visit.queries.payment(visit.id())
    rail = visit.ledger.rails.incoming.get(payment.rail)
    fields = [
        Field("amount", "Amount in dollars", "money", "By default, all that is unused.", is_optional=True),
        REASON,
    ]
    about = f"Unused credit from this payment of {exact(payment.amount)} goes back through {payment.rail}."
    if not (rail and rail.can_refund):
        about = f"Send unused credit from this payment of {exact(payment.amount)} back yourself, and record it here."
        fields.append(Field("reference", "Your transfer's reference"))
    return Form("Refund a payment", about, fields, "Refund", link(ACCOUNTS, payment.account, "payments"))


async def _refund_payment(visit: Visit) -> Response:
    terms = {"reason": visit.form.get("reason"), "reference": visit.form.get("reference")}
    payment = await visit.run(RefundPayment, payment_id=visit.id(), amount=optional_usd(visit, "amount"), **terms)
    return go_to(link(ACCOUNTS, payment.account, "payments"))


async def _payout_form(visit: Visit) -> Form:
    methods = {"routable": "Bank transfer by Routable"} if visit.ledger.rails.routable else {}
    methods |= {"manual": "A transfer that you have made", "credit": "Into their credit"}
    fields = [
        Field("amount", "Amount in dollars", "money", "By default, all that is available.", is_optional=True),
        Field("method", "Method", "choice", choices=methods),
        Field("reference", "Reference", hint="Of a transfer that you have made.", is_optional=True),
    ]
    about = f"{visit.id()} has {exact((await visit.queries.earnings(visit.id(), visit.now)).available)} available."
    return Form("Pay out earnings", about, fields, "Pay out", link(ACCOUNTS, visit.id(), "payments"))


async def _pay_out(visit: Visit) -> Response:
    terms = {"method": visit.form.get("method"), "reference": visit.form.get("reference")}
    await visit.run(PayOut, account=visit.id(), amount=optional_usd(visit, "amount"), **terms)
    return go_to(link(ACCOUNTS, visit.id(), "payments"))


async def _cancel_payout(visit: Visit) -> Response:
    payout = await visit.run(CancelPayout, id=visit.id(), reason="It was not wanted.")
    return go_to(link(ACCOUNTS, payout.account, "payments"))


async def _standing(visit: Visit) -> str:
    account = await current_account(visit.ledger.services, visit.id())
    return f"{account.id} has a balance of {exact(account.balance)}."


def _access(account: str) -> str:
    return link(ACCOUNTS, account, "access") if account else ACCOUNTS
