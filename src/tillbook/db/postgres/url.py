"""Reading a PostgreSQL URL as libpq, hosted services and other drivers write it.

The driver knows only some of libpq's parameters, and sends the others to the server, which refuses them. So each
parameter is sorted here first. An error never quotes the URL, because it may hold a password.
"""

import os
import re
import socket
from configparser import ConfigParser
from configparser import Error as ConfigError
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode

from tillbook.db.postgres import tls
from tillbook.errors import InvalidRequest

CONNECT_TIMEOUT = 5
"""Seconds for each host, unless the URL has `connect_timeout`."""

# A password may hold a bare `@`, `?` or `#`, as generated ones do.
_URL = re.compile(
    r"(?:(?P<user>[^:/?]*)(?::(?!\d+\?)(?P<password>[^/]*))?@)?(?P<hosts>[^/?]*)(?:/(?P<dbname>[^?]*))?\??(?P<query>.*)",
    re.DOTALL,
)
_HOST = re.compile(r"(?P<name>/.*|\[[^\]]+\]|[^:\[\]]*)(?::(?P<port>[0-9]{1,5})?)?")

_FOR_THE_DRIVER = ("user", "password", "passfile", "dbname", "target_session_attrs", "krbsrvname", "gsslib")
_SOCKET_OPTIONS = {
    "keepalives_idle": "TCP_KEEPIDLE" if hasattr(socket, "TCP_KEEPIDLE") else "TCP_KEEPALIVE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}
_ONLY = {
    "gssencmode": ("disable", "prefer"),
    "replication": ("0", "false", "off", "no"),
    "min_protocol_version": ("3.0",),
    "sslcertmode": ("allow",),
    "sslsni": ("1",),
    **dict.fromkeys(("requirepeer", "sslcrldir", "sslidentity", "scram_client_key", "scram_server_key"), ()),
    **dict.fromkeys(("oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope"), ()),
}
"""The driver can honour only these values, and to ignore another would change who can connect or listen."""
_IGNORED = (
    *("client_encoding", "gssdelegation", "load_balance_hosts", "max_protocol_version", "sslcompression"),
    *("sslkeylogfile", "supa", "uselibpqcompat", "connection_limit", "pool_timeout", "socket_timeout"),
    *("max_connection_lifetime", "max_idle_connection_lifetime", "pool_max_conns", "pool_min_conns"),
    *("workaround", "prepare_threshold"),
)
"""The parameters that protect nothing. Most of them tune another library's pool."""
_UNPREPARED_IF = {"pgbouncer": "true", "statement_cache_size": "0", "prepared_statement_cache_size": "0"}
_OURS = (
    *("host", "hostaddr", "port", "service", "connect_timeout", "keepalives", "fallback_application_name", "schema"),
    *(*_FOR_THE_DRIVER, *_SOCKET_OPTIONS, *_ONLY, *_IGNORED, *_UNPREPARED_IF, *tls.PARAMETERS),
)
"""Any other parameter is a setting for the server, such as `options` or `statement_timeout`."""
_SPELLINGS = {name.replace("_", ""): name for name in (*_OURS, "application_name", "search_path")} | {
    "database": "dbname",
    "currentschema": "search_path",
}
"""JDBC writes `channelBinding` for `channel_binding`."""
_VARIABLES = {
    name: f"PG{name.replace('_', '').upper()}"
    for name in (
        *("host", "channel_binding", "require_auth", "requirepeer", "requiressl", "gssencmode", "sslcertmode"),
        *("sslcrldir", "sslsni", *tls.FOR_THE_DRIVER),
    )
} | {"connect_timeout": "PGCONNECT_TIMEOUT"}
"""The driver reads the other variables, such as `PGPASSWORD`, by itself."""


class PostgresUrl:
    def __init__(self, url: str) -> None:
        given = parameters_of(url)
        from_variables = {name: os.environ[variable] for name, variable in _VARIABLES.items() if os.getenv(variable)}
        given = from_variables | _service(given.get("service") or os.getenv("PGSERVICE")) | given
        _refuse_unsupported(given)
        is_tcp = all(
            host and not host.startswith("/") for host in given.get("hostaddr", given.get("host", "")).split(",")
        )
        self._tls = tls.Tls(given, is_tcp=is_tcp)
        self.hosts = _hosts(given, checks_name=self._tls.checks_name)
        self.is_pooled = any(given.get(name, "").lower() == value for name, value in _UNPREPARED_IF.items())
        self.settings = {name: value for name, value in given.items() if name not in _OURS}
        if "schema" in given:
            self.settings.setdefault("search_path", '"{}"'.format(given["schema"].replace('"', '""')))
        if "fallback_application_name" in given:
            self.settings.setdefault("application_name", given["fallback_application_name"])
        self._for_the_driver = {name: given[name] for name in _FOR_THE_DRIVER if name in given}
        self._timeout = max(0, _number(given, "connect_timeout", CONNECT_TIMEOUT)) or None
        self._socket_options = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, _number(given, "keepalives", 1))] + [
            (socket.IPPROTO_TCP, getattr(socket, option), value)
            for name, option in _SOCKET_OPTIONS.items()
            if (value := _number(given, name, 0)) > 0 and hasattr(socket, option)
        ]

    def arguments(self, host: dict[str, str]) -> dict[str, Any]:
        """Return the arguments with which the driver's `connect` reaches one of `hosts`."""
        query = urlencode(host | self._for_the_driver | self._tls.for_the_driver)
        return {"dsn": f"postgresql://?{query}", "ssl": self._tls.context(), "timeout": self._timeout}

    def tune(self, connected: socket.socket) -> None:
        if connected.family in (socket.AF_INET, socket.AF_INET6):
            for option in self._socket_options:
                connected.setsockopt(*option)


def parameters_of(url: str) -> dict[str, str]:
    """Read a URL. As in libpq, a parameter overrides the same part of the address, and an empty one is absent."""
    parts = _URL.fullmatch(url.strip().partition("://")[2])
    assert parts
    given = {name: unquote(parts[name] or "") for name in ("user", "password", "dbname")}
    hosts = [_host_and_port(unquote(host)) for host in parts["hosts"].split(",")]
    given |= {"host": ",".join(name for name, _ in hosts), "port": ",".join(port for _, port in hosts)}
    try:
        query = parse_qsl(parts["query"].strip("&"), strict_parsing=True)
    except ValueError:
        raise _invalid("has a parameter without `=`. In a value, write `&` as %26") from None
    given |= {_SPELLINGS.get(name.lower().replace("_", ""), name): value for name, value in query}
    if listed := [value for name, value in query if name == "host"]:  # SQLAlchemy repeats it for each host.
        given["host"] = ",".join(listed)
    if url.strip().lower().startswith("jdbc:") and given.get("ssl", "").lower() == "true" and not given.get("sslmode"):
        given["sslmode"] = "verify-full"  # This is what JDBC's driver takes it to mean.
    return {name: value for name, value in given.items() if value}


def _service(name: str | None) -> dict[str, str]:
    if not name:
        return {}
    file, services = os.getenv("PGSERVICEFILE", "~/.pg_service.conf"), ConfigParser(interpolation=None)
    try:
        services.read(Path(file).expanduser())
        return dict(services[name])
    except (ConfigError, KeyError):
        raise _invalid(f"names the service {name!r}, which cannot be read from {file}") from None


def _refuse_unsupported(given: dict[str, str]) -> None:
    for name, value in given.items():
        if name in _ONLY and value not in _ONLY[name]:
            instead = f"can only be {' or '.join(_ONLY[name])}" if _ONLY[name] else "is not supported"
            raise _invalid(f"or its environment sets {name}, which {instead}. It is not safe to ignore")
        if name.lower().startswith("ssl") and name not in _OURS:
            raise _invalid(f"has the unknown parameter {name!r}")


def _hosts(given: dict[str, str], *, checks_name: bool) -> list[dict[str, str]]:
    """Return the driver's parameters for each host. The driver has defaults for those that are left out."""
    if "hostaddr" in given and "host" in given and checks_name:
        raise _invalid("has both host and hostaddr, and so the certificate's name cannot be checked. Give only host")
    hosts, ports = given.get("hostaddr", given.get("host", "")).split(","), given.get("port", "").split(",")
    if len(ports) not in (1, len(hosts)):
        raise _invalid(f"has {len(ports)} ports for {len(hosts)} hosts")
    found = []
    for host, usual_port in zip(hosts, ports * len(hosts), strict=False):
        name, port = _host_and_port(host)
        parts = {"host": name, "port": port or _host_and_port(f":{usual_port}")[1]}
        found.append({part: value for part, value in parts.items() if value})
    return found


def _host_and_port(text: str) -> tuple[str, str]:
    is_bare_ipv6 = text.count(":") > 1 and text[0] not in "/["
    parts = _HOST.fullmatch(f"[{text}]" if is_bare_ipv6 else text)
    if parts is None or int(parts["port"] or 0) > 65_535:
        raise _invalid("has a port that is not a number up to 65535. In a password, write `/` as %2F")
    return parts["name"], parts["port"] or ""


def _number(given: dict[str, str], name: str, default: int) -> int:
    try:
        return int(given.get(name, default))
    except ValueError:
        raise _invalid(f"or its environment sets {name} to something other than a whole number") from None


def _invalid(fault: str) -> InvalidRequest:
    return InvalidRequest(f"The postgresql:// URL {fault}.", field="url")
