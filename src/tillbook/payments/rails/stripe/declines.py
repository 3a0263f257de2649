"""What Stripe's codes say about trying a declined card again."""

from tillbook.core.accounts.records import Advice, Card
from tillbook.payments.rails.stripe.objects import Error

_NEVER = {
    *("incorrect_number", "invalid_number", "invalid_account", "lost_card", "stolen_card", "pickup_card"),
    *("revocation_of_authorization", "revocation_of_all_authorizations", "stop_payment_order"),
    *("transaction_not_allowed", "highest_risk_level"),
}
_WHEN_SAVED_AGAIN = {"authentication_required", "expired_card", "confirm_card_data"}
_MASTERCARD_NEVER = ("03", "21")
_MASTERCARD_HOURS = {"24": 1, "25": 24, "26": 48, "27": 96, "28": 144, "29": 192, "30": 240}


def advice_on(card: Card, error: Error) -> Advice:
    codes = (error.code, error.decline_code, error.advice_code)
    # Each network has its own advice codes.
    network_advice = error.network_advice_code if card.description.startswith("mastercard") else None
    if network_advice in _MASTERCARD_NEVER or not _NEVER.isdisjoint(codes):
        return Advice("never")
    if not _WHEN_SAVED_AGAIN.isdisjoint(codes):
        return Advice("when_saved_again")
    if "do_not_try_again" in codes:  # After those, since a card that has expired is reissued with the same number.
        return Advice("never")
    return Advice("later", _MASTERCARD_HOURS.get(network_advice or "", 0))
