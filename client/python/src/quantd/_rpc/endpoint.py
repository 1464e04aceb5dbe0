"""Where a server is, and the credentials for it."""

import ipaddress
import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from quantd._errors import InvalidInputError
from quantd._support.output import StrPath


@dataclass(frozen=True)
class Tls:
    """The contents of PEM files."""

    authorities: bytes | None
    certificate: bytes | None
    key: bytes | None = field(repr=False)
    server_name: str


@dataclass(frozen=True)
class Endpoint:
    address: str
    token: str = field(default="", repr=False)
    tls: Tls | None = None
    is_private: bool = False

    def channel_settings(self) -> tuple[str, tuple[bytes | None, ...] | None, list[tuple[str, int | str]]]:
        """The address, the arguments of grpc.ssl_channel_credentials if any, and the channel's options."""
        options: list[tuple[str, int | str]] = [
            ("grpc.keepalive_time_ms", 60_000),
            ("grpc.http2.max_pings_without_data", 0),  # A long job may send nothing for many pings in a row.
            ("grpc.max_receive_message_length", -1),  # The report on a large graph passes the default of 4 MiB.
            # Left alone, the channel would wait up to two minutes to connect again.
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 2000),
            ("grpc.dns_min_time_between_resolutions_ms", 2000),
            ("grpc.use_local_subchannel_pool", 1),  # A new client does not wait out another's backoff.
            ("grpc.enable_http_proxy", int(not self.is_private)),
        ]
        if self.tls is None:
            return self.address, None, options
        if self.tls.server_name:
            options.append(("grpc.ssl_target_name_override", self.tls.server_name))
        return self.address, (self.tls.authorities, self.tls.key, self.tls.certificate), options


def read_tls(
    wanted: bool | None, ca: StrPath | None, cert: StrPath | None, key: StrPath | None, server_name: str | None
) -> Tls | None:
    """Finds what would only show as a failed handshake. What is None comes from quantctl's variables."""
    if wanted is False:
        if ca or cert or key or server_name:
            raise InvalidInputError("tls=False contradicts the other tls_ arguments")
        return None
    ca, cert, key = ca or _variable("TLS_CA"), cert or _variable("TLS_CERT"), key or _variable("TLS_KEY")
    server_name = server_name or _variable("TLS_SERVER_NAME")
    if not (wanted or _is_on("TLS") or ca or cert or key or server_name):
        return None
    if bool(cert) != bool(key):
        raise InvalidInputError("mutual TLS needs both tls_cert and tls_key")
    tls = Tls(_read("tls_ca", ca), _read("tls_cert", cert), _read("tls_key", key), server_name)
    trial = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca:
            trial.load_verify_locations(ca)
    except ssl.SSLError:
        raise InvalidInputError("tls_ca is not a certificate in PEM form") from None
    try:
        if cert:
            trial.load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise InvalidInputError("tls_cert and tls_key are not a certificate and its key, without a password") from None
    return tls


def read_token(token: str | None, file: StrPath | None) -> str:
    """No message holds the token."""
    if token is None:
        stored = _read("token_file", file or _variable("TOKEN_FILE"))
        token = stored.decode("utf-8-sig", "replace") if stored else _variable("TOKEN")
    elif file:
        raise InvalidInputError("give only one of token and token_file")
    if not re.fullmatch(r"[!-~]*", token.strip()):
        raise InvalidInputError("the token must be one word of printable ASCII, without the tenant's name")
    return token.strip()


def check_exposure(endpoint: Endpoint, insecure: bool | None) -> None:
    is_allowed = _is_on("INSECURE") if insecure is None else insecure
    if endpoint.token and not endpoint.tls and not is_allowed and not _is_on_this_machine(endpoint.address):
        raise InvalidInputError(
            f"the token would travel to {endpoint.address} unencrypted; give tls=True, or insecure=True to allow that"
        )


def _variable(name: str) -> str:
    return os.environ.get(f"QUANTCTL_{name}", "")


def _is_on(name: str) -> bool:
    word = _variable(name).lower()
    if word not in ("", "0", "false", "no", "off", "1", "true", "yes", "on"):
        raise InvalidInputError(f"QUANTCTL_{name}: expected true or false, but got {word!r}")
    return word in ("1", "true", "yes", "on")


def _read(argument: str, path: StrPath | None) -> bytes | None:
    """Messages name the argument and not the path, which could be a secret given in place of its file."""
    if not path:
        return None
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InvalidInputError(f"{argument}: {error.strerror}") from None
    if not data.strip():
        raise InvalidInputError(f"{argument}: the file is empty")
    return data


def _is_on_this_machine(address: str) -> bool:
    host = address.rpartition(":")[0].removeprefix("[").removesuffix("]")
    try:
        return address.startswith("unix:") or host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
