"""Adyen's settings, and the two ways to reach it: the Checkout API, and downloads of reports."""

import re
from pathlib import Path
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import asdict

from tillbook.config.section import check_secret, check_url
from tillbook.errors import Outage, Refusal
from tillbook.outside import TIMEOUT, Answer, Api
from tillbook.payments.rails.adyen.amounts import Amount
from tillbook.payments.rails.rail import RailSettings

LARGEST_REPORT = 4 * 2**30

_STILL_IN_PROGRESS = "704"


class Settings(RailSettings, frozen=True, kw_only=True):
    api_key: str
    merchant_account: str
    hmac_key: str = ""
    previous_hmac_key: str = ""
    live_prefix: str = ""
    base_url: str | None = None
    report_api_key: str = ""
    report_url: str | None = None

    def __post_init__(self) -> None:
        if not (self.api_key and self.merchant_account):
            raise ValueError("api_key and merchant_account cannot be empty")
        check_secret("api_key", self.api_key)
        check_secret("report_api_key", self.report_api_key)
        for name in ("hmac_key", "previous_hmac_key"):
            if not re.fullmatch(r"([0-9A-Fa-f]{2})*", getattr(self, name)):
                raise ValueError(f"{name} must be pairs of hexadecimal digits, as Adyen shows it")
        if not re.fullmatch(r"[\w-]*", self.live_prefix, re.ASCII):
            raise ValueError("live_prefix must be the prefix alone, such as 1797a841fbb37ca7-AdyenDemo")
        check_url("base_url", self.url)
        check_url("report_url", self.report_address(""))
        if "-checkout-live" in self.url and not self.live_prefix:
            raise ValueError("base_url is a live address, so live_prefix must be set")
        if f"//ca-{'test' if self.live_prefix else 'live'}.adyen.com" in self.report_address(""):
            raise ValueError("report_url and live_prefix disagree on whether this account is live")

    @property
    def url(self) -> str:
        live = f"https://{self.live_prefix}-checkout-live.adyenpayments.com/checkout/v72"
        return self.base_url or (live if self.live_prefix else "https://checkout-test.adyen.com/v72")

    def report_address(self, name: str) -> str:
        """Return a report's address. The one in a REPORT_AVAILABLE is unsigned, so the key is never sent there."""
        host = f"https://ca-{'live' if self.live_prefix else 'test'}.adyen.com"
        usual = f"{host}/reports/download/MerchantAccount/{quote(self.merchant_account, safe='')}"
        return f"{(self.report_url or usual).rstrip('/')}/{quote(name, safe='')}"


class _Error(Struct, rename="camel"):
    error_code: str = ""
    message: str = ""

    def __str__(self) -> str:
        return f"{self.message.rstrip('.')} (error {self.error_code})"


class Checkout(Api):
    def __init__(self, settings: Settings) -> None:
        super().__init__("Adyen", settings.url, {"X-API-Key": settings.api_key}, _Error)
        self._merchant_account = settings.merchant_account

    async def post(self, path: str, reference: str, amount: Amount, **more: object) -> Answer:
        """Send a request about an amount. Our `reference` is also the idempotency key."""
        body = {"reference": reference, "amount": asdict(amount), "merchantAccount": self._merchant_account}
        answer = await self.call("POST", path, {"Idempotency-Key": reference}, json=body | more)
        if not answer.is_ok and answer.decode(_Error).error_code == _STILL_IN_PROGRESS:
            raise Outage("Adyen is still at work on the same request.")
        return answer


async def download(settings: Settings, name: str, target: Path) -> bool:
    """Write a report to a file, piece by piece. Return whether Adyen has that report."""
    import aiohttp  # Slow to import, and most commands call no one.

    url, headers = settings.report_address(name), {"X-API-Key": settings.report_api_key}
    timeout = aiohttp.ClientTimeout(total=30 * 60, connect=TIMEOUT, sock_read=60)
    try:
        # A redirect would carry the key to another host.
        async with aiohttp.request("GET", url, headers=headers, timeout=timeout, allow_redirects=False) as response:
            if response.status == 404:
                return False
            _check_download(name, response.status)
            with target.open("wb") as file:
                async for piece in response.content.iter_any():
                    file.write(piece)
                    if file.tell() > LARGEST_REPORT:
                        raise Refusal(f"Adyen's {name} is larger than {LARGEST_REPORT // 2**30} GiB.")
    except (aiohttp.ClientError, OSError) as error:
        raise Outage(f"Adyen's {name} cannot be downloaded ({type(error).__name__}).") from None
    return True


def _check_download(name: str, status: int) -> None:
    if status >= 500 or status in (408, 429):
        raise Outage(f"Adyen answered {status} for {name}.")
    if status != 200:
        raise Refusal(
            f"Adyen answered {status} for {name}. Check that rails.adyen.report_api_key is the key of a Report user "
            "with the Merchant Report Download role."
        )
