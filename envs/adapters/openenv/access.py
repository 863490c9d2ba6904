"""Who may connect."""

import hmac
import ipaddress
import re
from urllib.parse import urlsplit

from spicegym.errors import InputError

TOKEN_VARIABLE = "SPICEGYM_SERVE_TOKEN"
_MAKE_ONE = f'export {TOKEN_VARIABLE}=$(python -c "import secrets; print(secrets.token_urlsafe())")'


def is_loopback(host: str) -> bool:
    """Any other name is not looked up, since what it stands for can change."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_token(host: str, token: str | None) -> None:
    if token is None and not is_loopback(host):
        raise InputError(f"Other machines may reach {host!r}, so it needs a token. Run: {_MAKE_ONE}")
    if token is not None and not re.fullmatch("[!-~]{16,}", token):
        raise InputError(f"A token has 16 or more ASCII characters, and no space. Run: {_MAKE_ONE}")


def carries(authorization: str, token: str) -> bool:
    scheme, _, given = authorization.partition(" ")
    return scheme.lower() == "bearer" and given.isascii() and hmac.compare_digest(given, token)


def is_local_page(origin: str) -> bool:
    """A browser lets any site open a WebSocket to loopback, and only says which site it was."""
    try:
        return is_loopback(urlsplit(origin).hostname or "")
    except ValueError:
        return False
