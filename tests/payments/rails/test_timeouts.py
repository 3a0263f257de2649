import aiohttp
import pytest


@pytest.mark.parametrize(
    ("provider", "seconds"),
    [("stripe", 80), ("paypal", 60), ("adyen", 30), ("x402", 130), ("lightning", 15)],
    indirect=["provider"],
)
def test_each_rail_gets_as_long_as_it_may_need(till, provider, seconds, monkeypatch):
    request, allowed = aiohttp.ClientSession.request, set()

    def watched(*arguments, timeout, **options):
        allowed.add((timeout.connect, timeout.total))
        return request(*arguments, timeout=timeout, **options)

    monkeypatch.setattr(aiohttp.ClientSession, "request", watched)
    provider.pay(till.top_up(provider))
    assert allowed == {(15, seconds)}
