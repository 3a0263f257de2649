"""What a URL means. Nothing here connects: tests/machines/test_hosted.py does."""

import ctypes
import ctypes.util
import os
import socket
from urllib.parse import parse_qsl

import pytest

from tillbook import InvalidRequest, Ledger
from tillbook.db.postgres.url import PostgresUrl
from tillbook.db.urls import is_postgres

AT = "postgresql://app:hunter2@db.example/shop"


@pytest.fixture(autouse=True)
def no_settings_of_this_user(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)


def for_the_driver(url):
    parsed = PostgresUrl(url)
    return [dict(parse_qsl(parsed.arguments(host)["dsn"].partition("?")[2])) for host in parsed.hosts]


@pytest.mark.parametrize(
    ("url", "mode", "settings"),
    [
        (f"{AT}?sslmode=require&channel_binding=require", "verify-full", {}),
        (f"{AT}?sslmode=require&options=endpoint%3Dep-1", "require", {"options": "endpoint=ep-1"}),
        (f"{AT}?sslmode=require&supa=base-pooler.x&pgbouncer=true&connection_limit=1", "require", {}),
        (f"{AT}?schema=Billing&pool_timeout=0&sslaccept=strict", "verify-full", {"search_path": '"Billing"'}),
        (f"{AT}?sslmode=no-verify&statement_timeout=0&keepalives=1&", "require", {"statement_timeout": "0"}),
        (f"{AT}?sslrootcert=system&sslnegotiation=direct&options=", "verify-full", {}),
        (f"{AT}?require_auth=scram-sha-256&sslmode=prefer&gssencmode=disable", "verify-full", {}),
        (f"{AT}?requiressl=1&fallback_application_name=a", "require", {"application_name": "a"}),
        (f"{AT}?ssl=true&sslmode=disable", "require", {}),
        (AT.replace("postgresql", "postgres"), "prefer", {}),
        (AT.replace("postgresql", " PostgreSQL") + "?workaround=supabase-pooler.vercel\n", "prefer", {}),
        (f"jdbc:{AT}?ssl=true&sslrootcert=system&prepareThreshold=0", "verify-full", {}),
        (f"jdbc:{AT}?ssl=true&sslmode=require", "require", {}),
        (
            AT.replace("postgresql", "postgresql+asyncpg") + "?ssl=require&prepared_statement_cache_size=0",
            "require",
            {},
        ),
        (
            "jdbc:postgresql://db.example/shop?user=app&password=hunter2&channelBinding=require&currentSchema=b",
            "verify-full",
            {"search_path": "b"},
        ),
    ],
)
def test_urls_as_services_and_libraries_write_them(url, mode, settings):
    [given] = for_the_driver(url)
    assert is_postgres(url)
    assert [given[name] for name in ("user", "password", "host", "dbname")] == ["app", "hunter2", "db.example", "shop"]
    assert (given["sslmode"], PostgresUrl(url).settings) == (mode, settings)
    if mode == "verify-full":
        assert PostgresUrl(url).arguments({})["ssl"].check_hostname


def test_each_parameter_of_the_installed_libpq_is_used_or_refused_by_name():
    if not (library := ctypes.util.find_library("pq")):
        pytest.skip("libpq is not installed")
    defaults = ctypes.CDLL(library).PQconndefaults
    defaults.restype = ctypes.POINTER(ctypes.c_char_p * 7)  # An option is seven words, and its name is the first.
    options, names = defaults(), []
    while name := options[len(names)][0]:
        names.append(name.decode())
    sent_to_the_server, refusals = set(), {}
    for name in names:
        try:
            sent_to_the_server |= PostgresUrl(f"{AT}?{name}=1").settings.keys()
        except InvalidRequest as refusal:
            refusals[name] = str(refusal)
    assert sent_to_the_server == {"options", "application_name"}
    assert [text for name, text in refusals.items() if name not in text or "unknown" in text] == []


@pytest.mark.parametrize(
    ("address", "hosts"),
    [
        ("a:1,[::1]:2,c/shop", [("a", "1"), ("[::1]", "2"), ("c", None)]),
        ("/shop?host=a:1&host=b:2", [("a", "1"), ("b", "2")]),
        ("/shop?host=a,::1&port=7", [("a", "7"), ("[::1]", "7")]),
        ("a:1?user=me@example", [("a", "1")]),
        ("a:1/shop?hostaddr=127.0.0.1", [("127.0.0.1", "1")]),
        ("%2Frun%2Fpostgresql/shop", [("/run/postgresql", None)]),
        ("me@localhost/shop?host=/cloudsql/project:region:name", [("/cloudsql/project:region:name", None)]),
        ("", [(None, None)]),
    ],
)
def test_hosts_and_ports(address, hosts):
    assert [(one.get("host"), one.get("port")) for one in for_the_driver(f"postgresql://{address}")] == hosts


@pytest.mark.parametrize(("written", "meant"), [("a@b#c?d:[e]+", "a@b#c?d:[e]+"), ("a%2Fb%25", "a/b%")])
def test_a_generated_password_arrives_whole(written, meant):
    assert for_the_driver(f"postgresql://app:{written}@db.example/shop?sslmode=require")[0]["password"] == meant


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("sslmode=verify-full", "root.crt does not exist. Add sslrootcert=FILE"),
        ("sslmode=verify-ca&sslrootcert=/missing/ca.pem", "sslrootcert names the file /missing/ca.pem"),
        ("sslcert=/missing/me.pem", "sslcert names the file /missing/me.pem"),
        (f"sslmode=require&sslrootcert={__file__}", "cannot be loaded as a PEM file"),
        ("channel_binding=require&sslmode=disable", "channel_binding=require needs TLS"),
        ("channel_binding=require&host=/run/postgresql", "channel_binding=require needs TLS"),
        ("channel_binding=required", "channel_binding must be one of"),
        ("sslmode=requir", "sslmode must be one of"),
        ("sslmod=require", "unknown parameter 'sslmod'"),
        ("gssencmode=require", "gssencmode, which can only be disable or prefer"),
        ("oauth_client_secret=hunter2", "oauth_client_secret, which is not supported"),
        ("sslrootcert=system&hostaddr=127.0.0.1", "both host and hostaddr"),
        ("connect_timeout=soon", "connect_timeout"),
        ("password=a&hunter2", "without `=`"),
        ("port=hunter2", "port that is not a number"),
        ("service=shop", "service 'shop'"),
    ],
)
def test_a_refusal_names_its_cause_and_never_the_password(query, cause):
    with pytest.raises(InvalidRequest, match=cause) as refusal:
        PostgresUrl(f"{AT}?{query}")
    assert "hunter2" not in str(refusal.value)


def test_jdbc_verifies_the_server_when_it_says_ssl():
    with pytest.raises(InvalidRequest, match="verify-full needs the certificate"):
        PostgresUrl(f"jdbc:{AT}?ssl=true")


@pytest.mark.parametrize("text", ["host=db.example password=hunter2", "Server=db.example;Password=hunter2"])
def test_a_string_of_keywords_never_names_a_new_file(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidRequest, match="as a URL") as refusal:
        Ledger(text)
    assert ("hunter2" in str(refusal.value), list(tmp_path.iterdir())) == (False, [])


def test_protection_that_a_variable_or_a_service_file_asks_for_is_kept(monkeypatch, tmp_path):
    (tmp_path / ".pg_service.conf").write_text("[shop]\nhost=db.example\nchannel_binding=require\n")
    assert for_the_driver("postgresql://?service=shop")[0]["sslmode"] == "verify-full"
    for variable, value in {"PGSERVICE": "shop", "PGCHANNELBINDING": "require"}.items():
        monkeypatch.delenv("PGSERVICE", raising=False)
        monkeypatch.setenv(variable, value)
        assert for_the_driver(AT)[0]["sslmode"] == "verify-full"
    assert for_the_driver(f"{AT}?channel_binding=disable")[0]["sslmode"] == "prefer"


def test_keepalives_and_the_time_to_connect_are_applied():
    url = PostgresUrl(f"{AT}?keepalives_interval=7&keepalives_count=3&connect_timeout=15")
    with socket.socket() as unconnected:
        url.tune(unconnected)
        assert unconnected.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert unconnected.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL) == 7
        assert unconnected.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT) == 3
    assert url.arguments({})["timeout"] == 15
