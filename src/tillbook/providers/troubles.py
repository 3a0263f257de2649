"""Telling the operator's own troubles at a provider, such as no funds or a bad key, from a customer's errors."""

import re
from typing import Literal

from tillbook.providers.wire import Json, items, part

Trouble = Literal["funds", "key", "redirect"]

_BY_STATUS: dict[object, Trouble] = {401: "key", 402: "funds"}
_BY_CODE: dict[Trouble, re.Pattern[str]] = {
    "funds": re.compile(
        r"insufficient_quota|billing_(?:error|disabled|not_active|hard_limit_reached)|credit_balance_exhausted"
        r"|\w+_spend_limit_exceeded|blocked_api_access|exceeded_current_quota_error|arrearage"
    ),
    "key": re.compile(
        r"invalid_api_key|authentication_error|unauthenticated|api_key_\w+|consumer_suspended|service_disabled"
        r"|account_deactivated|organization_restricted|ip_not_authorized|unsupported_country_region_territory"
    ),
}
# The patterns match from a message's start, since a message may go on to quote what a customer sent.
_BY_MESSAGE: dict[Trouble, re.Pattern[str]] = {
    "funds": re.compile(
        r"your credit balance is too low|you have reached your (?:specified )?(?:workspace )?api usage limits"
        r"|your prepayment credits are depleted|your (?:project|billing account) has exceeded its (?:monthly )?spend"
        r"|insufficient (?:balance|credits)|key limit exceeded"
        r"|your (?:newly created )?team .{0,80}(?:credits|spending limit)"
    ),
    "key": re.compile(
        r"(?:incorrect|invalid) api key|api key (?:not valid|expired|not found)"
        r"|your api key (?:was reported as leaked|is currently blocked|is disabled)"
        r"|this organization has been disabled|method doesn't allow unregistered callers"
    ),
}


def trouble_in(status: int, answer: Json) -> Trouble | None:
    """Find the trouble in a whole answer, or in one event of a stream, which may carry an error under status 200."""
    if 300 <= status < 400:
        return "redirect"
    error = part(answer, "error") or part(part(answer, "response"), "error") or answer
    if trouble := _BY_STATUS.get(status) or (type(code := error.get("code")) is int and _BY_STATUS.get(code)):
        return trouble
    codes = [error.get(name) for name in ("code", "type", "status")]
    codes += [detail.get("reason") for detail in items(error, "details")]
    message = str(error.get("message") or error.get("error"))[:300].lower()
    for trouble, pattern in _BY_CODE.items():
        if any(pattern.fullmatch(str(code).lower()) for code in codes) or _BY_MESSAGE[trouble].match(message):
            return trouble
    return None
