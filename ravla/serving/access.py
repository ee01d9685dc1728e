"""Who may connect to a server, and how much of it they may use."""

import hmac
import re
from dataclasses import dataclass
from http import HTTPStatus
from ipaddress import ip_address

from websockets.datastructures import Headers

from ravla.core.errors import ConfigError
from ravla.serving import wire

KEY_VARIABLE = "RAVLA_API_KEY"


@dataclass(frozen=True)
class ServerLimits:
    message_bytes: int = wire.MAX_BYTES
    connections: int = 32
    patience_s: float = 20.0  # to finish a handshake or a message, to take a reply, and to answer a ping

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not value > 0:
                raise ConfigError(f"The limit {name} is {value}; expected a number above 0.")


def check_exposure(host: str, api_key: str | None) -> None:
    """Raise if a server on `host` could be reached from another machine with no key."""
    if api_key is None and not _is_loopback(host):
        raise ConfigError(
            f"The address {host!r} is open to other machines, and there is no API key. Set {KEY_VARIABLE} or give "
            "--api-key; or serve on 127.0.0.1."
        )
    key_header(api_key)


def key_header(api_key: str | None) -> dict[str, str]:
    """The header in which openpi's client sends its key."""
    if api_key is None:
        return {}
    if not re.fullmatch(r"[!-~]{1,1024}", api_key):
        raise ConfigError("The API key is empty or has other characters; expected ASCII letters, digits and signs.")
    return {"Authorization": f"Api-Key {api_key}"}


def refusal(headers: Headers, api_key: str | None) -> tuple[HTTPStatus, str] | None:
    """Why a client with these headers may not connect, if it may not."""
    if "Origin" in headers:  # browsers always send it, and the server has no page of its own
        return HTTPStatus.FORBIDDEN, "Web pages may not connect. Use a client that sends no Origin header."
    for name, expected in key_header(api_key).items():
        given = ",".join(headers.get_all(name)).encode(errors="replace")
        if not hmac.compare_digest(given, expected.encode()):
            return HTTPStatus.UNAUTHORIZED, "The API key is missing or wrong. Send `Authorization: Api-Key KEY`."
    return None


def _is_loopback(host: str) -> bool:
    """Any other name counts as open, since what it resolves to can change."""
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
