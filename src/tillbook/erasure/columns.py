"""What an erasure does to each column that holds text or JSON. A test fails for a column that is not listed here."""

from typing import NamedTuple


class Swept(NamedTuple):
    """A table whose rows an erasure rewrites. Each list of columns is separated by spaces."""

    table: str
    key: str
    """The primary key, without an owner that leads it."""
    text: str
    json: str = ""
    read: str = ""
    """The columns that only show what a row is."""
    leads: str = ""
    """The column with the account, if an index begins with it. Other tables are read through."""
    is_on_workers: bool = False
    """No index begins with the account, but on Citus only the account's shard need be read through."""
    only: str = "account = $1"
    """The condition for the rows to look at."""
    is_shared: bool = False
    """Its rows may name an account's calls without naming the account."""
    is_for_users: bool = True


SWEPT = (
    Swept(
        "holds",
        "id",
        "user feature run request_id description provider_request_id idempotency_key",
        json="metadata trace_ids",
        only="account || '' = $1 and state <> 'open'",
        is_on_workers=True,
    ),
    Swept("outbox", "id", "error", json="body charge"),
    Swept("reviews", "id", "message about", json="unbooked proposal", read="kind charge_id"),
    Swept("receipts", "operation key", "key target", read="digest", leads="scope", only="true"),
    # An object of another kind needs its id until a job has deleted it at the provider. Its row then goes too.
    Swept(
        "stored_objects",
        "provider id account",
        "id",
        read="tokens",
        only="account = $1 and kind is null",
        is_on_workers=True,
    ),
    Swept("changes", "id", "", json="arguments", read="operation about", leads="account"),
    Swept("keys", "id", "", json="first_terms", leads="account"),
    Swept("runs", "id", "", json="result", only="kind = 'reconciliation'", is_shared=True),
    Swept("differences", "id", "about note", json="proposal", read="kind account", only="true", is_shared=True),
    Swept("top_ups", "id", "url return_url failure", json="card", leads="account", is_for_users=False),
    Swept("batch_inputs", "fingerprint", "", json="input", leads="account"),
    Swept("batch_jobs", "id", "provider_batch_id", leads="account", is_for_users=False),
    Swept("payouts", "id", "failure", is_on_workers=True, is_for_users=False),
    Swept("invoices", "month", "name email url failure", leads="account", is_for_users=False),
    Swept("subscriptions", "account", "url", json="collection", leads="account", is_for_users=False),
)
"""The columns that `rules/documents.py` clears or gives pseudonyms, by the name of each column and of each field."""

SWEPT_TWICE = ("holds", "outbox", "reviews", "changes")
"""These also go before the charges. A charge can be made from a row of the first three, and can make one in turn.

The change log shows which deleted limits were the user's.
"""

RENAMED_UNDER_LOCK = {
    "accounts": "name email metadata card auto_refill payee",
    "charges": "user feature run request_id description metadata provider_request_id trace_ids",
    "budgets": "id scope user run feature",
    "tallies": "subject",
    "rate_limits": "id scope user",
    "rate_counters": "scope",
    "rollups": "scope value",
    "coverage": "scope",
    "unsummed": "user feature",
}
"""The columns that counters depend on. The commands of `operations/steps.py` clear or rename them, and sums follow."""

DELETED = {
    "keys": "id account secret_hash ending role name user feature app models",
    "sign_ins": "secret_hash kind token_id link_hash account base_url return_url",
}

JOURNAL = {
    "entries": "id account kind house moves currency charge_id corrects reason actor payment_id idempotency_key",
    "house_entries": "id account about source target",
    "accruals": "id account owner kind house about listing",
}
"""The journal never changes, so the confirmation says what it keeps."""

KEPT = {
    "accounts": "id allowance display markups plan invoicing rate_use erasing",
    "agreements": "charge_id",
    "audit_checkpoint": "holder old_account",
    "audited_sums": "account name",
    "batch_inputs": "account fingerprint",
    "batch_jobs": "account id provider state hold_ids version_path endpoint",
    "billing_turns": "account holder",
    "budgets": "account series window timezone key model per notify_at draft currency",
    "catch_ups": "rail outcome",
    "changes": "id account operation about actor",
    "charges": "id account model served_model requested_model service_tier usage lines payees earnings entry_id draws "
    "app key_id markups added_payee region other_models unpriced hold",
    "clock": "boot",
    "customers": "account rail mode id",
    "differences": "id run_id provider kind state account ours theirs resolved_by",
    "doubted_consents": "account",
    "earned_credits": "id account taken",
    "erasures": "account subject reason actor key key_ids stage cursor",
    "former_terms": "id subject markups plan payee",
    "grants": "account kind plan charge_id",
    "holds": "id account state settling model alternatives service_tier markups payees usage_so_far app key_id region "
    "review_id",
    "inbox": "id rail payment_id fact",
    "invoice_numbers": "account month",
    "invoice_settings": "rail",
    "invoices": "account month state timezone lines settlements rail reference rail_state",
    "ledger_identity": "id stamp_key",
    "listings": "id kind owner",
    "lost_records": "id rail",
    "outbox": "id account destination state lease review_id",
    "payments": "id account entry_id rail top_up currency refunds disputes taken plan invoice",
    "payouts": "id account method state payee reference actor",
    "plan_months": "account id plan taken",
    "plan_revisions": "id plan_id plan actor",
    "price_books": "source settings providers undone actor idempotency_key file",
    "rail_marks": "rail",
    "rate_counters": "account model recent",
    "rate_limits": "account per key model",
    "rates": "currency day",
    "recalls": "account",
    "receipts": "scope operation",
    "repayments": "account",
    "restore_watch": "mark cluster timeline table_oid cause rails",
    "reviews": "id account kind charge_id message_id resolution resolved_by",
    "rollups": "label",
    "month_costs": "month model home",
    "row_counts": "home",
    "unsummed": "id account model key_id",
    "running_totals": "totals",
    "runs": "id kind subject error",
    "setbacks": "account id",
    "stored_objects": "account provider kind purpose parent facts",
    "subtotals": "account credit first_rates",
    "subscriptions": "account plan interval state next_terms renewed_on paid_next quote rail default_plan",
    "tallies": "series account",
    "time_zone": "name",
    "top_ups": "id account rail kind method state currency reference payment_id",
    "trial_writes": "content",
    "variances": "id account provider day model reported ours draws review_id",
}
"""These hold figures, Tillbook's and the rails' ids, and the operator's names for models, plans, listings and staff.

A `payee` of former terms is a listing's owner. `inbox` has only refunds and disputes of payments that are not known.
"""

KEPT_ON_CITUS = {
    "account_hashes": "account",
    "default_rate_limits": "account id per user key model scope",
    "service_receipts": "scope operation key target",
    "tillbook_facts": "plans_id",
    "worker_beats": "home",
    "worker_watch": "home cluster timeline",
}
"""Only a ledger on Citus has these tables. The receipts are those that belong to no account, such as a payment's."""
