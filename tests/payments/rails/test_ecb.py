import asyncio
import io
import re
import zipfile
from datetime import date
from decimal import Decimal
from importlib.resources import files

import pytest
from currency_converter import CurrencyConverter
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from tests.servers import in_thread
from tillbook.errors import InvalidRequest, Outage, Refusal
from tillbook.money.currencies import NATIONAL
from tillbook.payments.rails.ecb import MAX_BYTES, download, read_rates
from tillbook.payments.records.payments import ExchangeRate

RATES = [
    ExchangeRate("EUR", "2026-12-24", 8_000_000_000),
    ExchangeRate("GBP", "2026-12-23", 6_666_666_667),
    ExchangeRate("JPY", "2026-12-24", 1_393_000_000_000),
]
XML = """<?xml version="1.0" encoding="UTF-8"?>
<gesmes:Envelope xmlns:gesmes="http://www.gesmes.org/xml/2002-08-01"
    xmlns="http://www.ecb.int/vocabulary/2002-08-01/eurofxref">
  <gesmes:subject>Reference rates</gesmes:subject>
  <Cube>
    <Cube time='2026-12-24'>
      <Cube currency='JPY' rate='174.125'/><Cube currency='USD' rate='1.25'/><Cube currency='BGN' rate='1.9558'/>
    </Cube>
    <Cube time='2026-12-23'>
      <Cube currency='USD' rate='1.2'/><Cube currency='JPY' rate='170'/><Cube currency='GBP' rate='0.8'/>
    </Cube>
  </Cube>
</gesmes:Envelope>"""
WIDE = "Date,USD,JPY,BGN,GBP,\n2026-12-24,1.25,174.125,1.9558,N/A,\n2026-12-23,1.2,170,1.9558,0.8,\n"
LONG = "date,currency,per_usd\n2026-12-24,EUR,0.8\n2026-12-23,GBP,0.666666666666\n2026-12-24,JPY,139.3\n"


def zipped(*texts):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for number, text in enumerate(texts):
            archive.writestr(f"{number}.csv", text)
    return content.getvalue()


def read(content):
    return read_rates(content.encode() if isinstance(content, str) else content)


FORMS = {
    "XML": XML,
    "XML with a BOM": f"\ufeff{XML}",
    "wide": WIDE,
    "zipped": zipped(WIDE),
    "wide, resaved": "Kurse\n\ndate;jpy;usd;gbp\n23.12.2026;170;1,2;0,8\n24.12.2026;174,125;1,25\n",
    "wide, with a day without the dollar": WIDE + "2026-12-25,N/A,180,N/A,0.9\n",
    "long": LONG,
    "long, with older and repeated rates": LONG + "1 Dec 2026,jpy,¥150\n2026-12-24,EUR,0.80\n2026-12-24,USD,1\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_newest_rates_per_dollar(form):
    assert read(FORMS[form]) == RATES


@pytest.mark.parametrize("name", ["eurofxref.csv", "eurofxref-hist.zip"])
def test_the_banks_own_files_agree_with_currencyconverter(name):
    path = files("currency_converter") / name
    converter, rates = CurrencyConverter(str(path), decimal=True), read(path.read_bytes())
    assert {rate.currency for rate in rates} == set(NATIONAL) - {"USD"}
    for rate in rates:
        day = date.fromisoformat(rate.day)
        assert day == converter.bounds[rate.currency].last_date
        assert rate.rate == round(converter.convert(Decimal(10**10), "USD", rate.currency, day))


FAULTS = [
    ("", "The file is empty"),
    ("date,currency,per_usd\n", "no exchange rates"),
    ("date,currency,rate\n2026-12-24,EUR,0.8\n", "the columns date, currency, per_usd, or the columns Date, USD"),
    (LONG + "2026-12-24,BGN,1.5", "Line 5, column currency: 'BGN' is not one of AUD"),
    (LONG + "2026-12-24,CHF,0", "Line 5: the rate of CHF must be above zero"),
    (LONG + "2026-12-24,CHF,N/A", "Line 5, column per_usd: 'N/A' is not a number"),
    (LONG + "2026-12-24,CHF,1e-11", "The rate of CHF for 2026-12-24 must be from"),
    (LONG + "2026-12-24,CHF,1e9", "The rate of CHF for 2026-12-24 must be from"),
    (LONG + "24 Dec 2026,EUR,0.81", "Line 5: EUR has two different rates for 2026-12-24"),
    (LONG + "2026-12-24,USD,1.25", "rates per USD, so that of USD must be 1"),
    (LONG + "03/04/2026,CHF,0.9", "Line 5, column date: '03/04/2026' is ambiguous"),
    ("Date,USD,EUR\n2026-12-24,1,0.8", "rates per EUR, so that of EUR must be 1"),
    (WIDE.replace("1.2,", "-1.2,"), "Line 3: the rate of USD must be above zero"),
    (WIDE.replace("12-23", "12-24"), "has two different rates for 2026-12-24"),
    (XML.replace("'1.2'", "'0'"), "Line 10: the rate of USD must be above zero"),
    (XML.replace("'1.2'", "'1,2'"), "Line 10: the rate of USD, '1,2', is not a number"),
    (XML.replace("12-23", "12-32"), "'2026-12-32', is not like 2026-12-25"),
    (XML.replace("12-23", "12-24"), "Line 10: USD has two different rates"),
    (XML.replace("USD", "XXX"), "no exchange rates against the dollar"),
    (XML[:-30], "not well-formed XML"),
    ("<!DOCTYPE html><html>Sign in</html>", "as a web page does"),
    (LONG.encode("utf-16"), "not UTF-8"),
    (zipped(WIDE, WIDE), "a workbook"),
    (zipped(WIDE)[:-30], "damaged"),
]


@pytest.mark.parametrize(("content", "cause"), FAULTS, ids=[cause for _, cause in FAULTS])
def test_a_bad_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(InvalidRequest, match=re.escape(cause)):
        read(content)


def test_a_file_over_the_limit_is_refused_also_when_zipped():
    assert read(XML.ljust(MAX_BYTES)) == RATES
    for content in (XML.ljust(MAX_BYTES + 1), zipped(XML.ljust(MAX_BYTES + 1))):
        with pytest.raises(InvalidRequest, match="at most 16 MiB"):
            read(content)


def downloaded(response):
    with in_thread(Starlette(routes=[Route("/rates", lambda request: response)])) as url:
        return asyncio.run(download(f"{url}/rates"))


def test_rates_are_downloaded():
    assert downloaded(Response(XML)) == RATES


@pytest.mark.parametrize(
    ("status", "error", "cause"),
    [(200, Refusal, "empty"), (404, Refusal, "404"), (429, Outage, "429"), (503, Outage, "503")],
)
def test_a_failed_download_says_whether_to_wait(status, error, cause):
    with pytest.raises(error, match=cause):
        downloaded(Response(status_code=status))


def test_a_download_that_is_cut_short_is_an_outage():
    with pytest.raises(Outage):
        downloaded(Response(LONG[:-3], headers={"content-length": str(len(LONG))}))


def test_an_endless_download_is_given_up_at_the_limit():
    async def endless():
        while True:
            yield b" " * 2**20
            await asyncio.sleep(0)

    with pytest.raises(Refusal, match="at most 16 MiB"):
        downloaded(StreamingResponse(endless()))
