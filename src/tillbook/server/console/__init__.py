"""The operator's pages."""

ROOT = "/console"
ACCOUNTS = f"{ROOT}/accounts"
