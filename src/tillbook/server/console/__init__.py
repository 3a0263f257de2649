"""The operator's pages."""

ROOT = "/console"
ACCOUNTS = f"{ROOT}/accounts"
PLANS = f"{ROOT}/plans"
