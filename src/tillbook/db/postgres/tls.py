"""How far a connection to PostgreSQL is protected: never less than its URL asks for."""

import os
import ssl
from collections.abc import Mapping

from tillbook.errors import InvalidRequest

FOR_THE_DRIVER = (
    *("sslmode", "sslrootcert", "sslcrl", "sslcert", "sslkey", "sslpassword", "sslnegotiation"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version"),
)
PARAMETERS = (*FOR_THE_DRIVER, "channel_binding", "require_auth", "requiressl", "ssl", "sslaccept")

_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_OTHER_NAMES = {"true": "require", "1": "require", "no-verify": "require", "false": "disable", "0": "disable"}
_CHOICES = {"channel_binding": ("disable", "prefer", "require"), "sslaccept": ("strict", "accept_invalid_certs")}
_USUAL_FILES = {
    "sslrootcert": "root.crt",
    "sslcrl": "root.crl",
    "sslcert": "postgresql.crt",
    "sslkey": "postgresql.key",
}
_VERSIONS = {f"TLSv1{minor}": ssl.TLSVersion[f"TLSv1{minor.replace('.', '_')}"] for minor in ("", ".1", ".2", ".3")}


class Tls:
    def __init__(self, given: Mapping[str, str], *, is_tcp: bool) -> None:
        _check_choices(given)
        self.for_the_driver = chosen = {name: given[name] for name in FOR_THE_DRIVER if name in given}
        if "sslaccept" in given and "sslcert" in chosen and "sslkey" not in chosen:
            chosen["sslrootcert"] = chosen.pop("sslcert")  # This is what Prisma means by it.
        mode = _mode(given)
        if reason := _needs_proof(given):
            if mode == "disable" or not (is_tcp or reason == "sslrootcert=system"):
                raise _invalid(f"{reason} needs TLS, so it cannot go with sslmode=disable or without a host name")
            mode = "verify-full"
            chosen.setdefault("sslrootcert", _usual_file("sslrootcert") or "system")
        chosen["sslmode"], self.checks_name = mode, mode == "verify-full"
        if mode.startswith("verify") and not (chosen.get("sslrootcert") or _usual_file("sslrootcert")):
            raise _invalid(
                f"sslmode={mode} needs the certificate of the server's authority, and ~/.postgresql/root.crt does not "
                "exist. Add sslrootcert=FILE, or sslrootcert=system to trust the authorities that this machine does"
            )
        self._system_context = ssl.create_default_context() if chosen.get("sslrootcert") == "system" else None
        if mode != "disable":
            unused = ("sslrootcert", "sslcrl") if mode in ("allow", "prefer") else ()
            files = {name: file for name in _USUAL_FILES if name not in unused and (file := self._file(name))}
            self._load(files, self._system_context or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))

    def context(self) -> ssl.SSLContext | None:
        """Return a context if the system's authorities are to be trusted. Otherwise the driver makes its own."""
        if self._system_context and self._file("sslcert"):
            self._load_own_certificate(self._system_context)  # It may have been renewed.
        return self._system_context

    def _file(self, name: str) -> str | None:
        return self.for_the_driver.get(name) or _usual_file(name)

    def _load(self, files: dict[str, str], context: ssl.SSLContext) -> None:
        """Try each file before the driver does, because its errors do not say which file is at fault."""
        chosen = self.for_the_driver
        for name, file in files.items():
            if file != "system" and not os.access(file, os.R_OK):
                raise _invalid(f"{name} names the file {file}, which does not exist or cannot be read")
        for name, file in files.items():
            try:
                if name == "sslcert":
                    self._load_own_certificate(context)
                elif name != "sslkey" and file != "system":
                    context.load_verify_locations(file)
            except OSError:
                fault = f"{name} names {file}, which cannot be loaded as a PEM file"
                if name == "sslcert":
                    fault += " with sslkey and sslpassword. The server's authority belongs in sslrootcert"
                raise _invalid(fault) from None
        if "sslcrl" in files:
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
        # Python 3.13 turned this on. Neither libpq nor the driver has it, and it refuses many private authorities.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.minimum_version = _VERSIONS[chosen.get("ssl_min_protocol_version", "TLSv1.2")]
        context.maximum_version = _VERSIONS[chosen.get("ssl_max_protocol_version", "TLSv1.3")]
        context.set_alpn_protocols(["postgresql"])

    def _load_own_certificate(self, context: ssl.SSLContext) -> None:
        password = self.for_the_driver.get("sslpassword", "")
        context.load_cert_chain(self._file("sslcert") or "", self._file("sslkey"), lambda: password)


def _check_choices(given: Mapping[str, str]) -> None:
    versions = dict.fromkeys(("ssl_min_protocol_version", "ssl_max_protocol_version"), tuple(_VERSIONS))
    for name, choices in (_CHOICES | versions).items():
        if given.get(name, choices[0]) not in choices:
            raise _invalid(f"{name} must be one of {', '.join(choices)}")


def _mode(given: Mapping[str, str]) -> str:
    """Return the mode. Where `sslmode` and another spelling of it disagree, the stricter one counts."""
    asked = [given[name].lower().replace("_", "-") for name in ("sslmode", "ssl") if name in given]
    modes = [_OTHER_NAMES.get(mode, mode) for mode in asked] + ["require"] * (given.get("requiressl") == "1")
    if not set(modes) <= set(_MODES):
        raise _invalid(f"sslmode must be one of {', '.join(_MODES)}")
    return max(modes, key=_MODES.index, default="prefer")


def _needs_proof(given: Mapping[str, str]) -> str | None:
    """Return the parameter that guards against a false server, if there is one.

    The driver has no channel binding and cannot limit the ways of signing in. A verified certificate and host name
    keep a false server out as well, and do so before any password is sent.
    """
    if "require_auth" in given:
        return "require_auth"
    guards = {"channel_binding": "require", "sslaccept": "strict", "sslrootcert": "system"}
    return next((f"{name}={value}" for name, value in guards.items() if given.get(name) == value), None)


def _usual_file(name: str) -> str | None:
    file = os.path.expanduser(f"~/.postgresql/{_USUAL_FILES[name]}")  # noqa: PTH111  A user may have no home.
    return file if os.access(file, os.F_OK) else None


def _invalid(fault: str) -> InvalidRequest:
    return InvalidRequest(f"For PostgreSQL, {fault}.", field="url")
