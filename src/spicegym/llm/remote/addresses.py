"""The specs that name servers, and whose key goes to which."""

import os
import re
from dataclasses import dataclass

from spicegym.errors import InputError

ENGINES = ("sglang", "vllm")
"""Servers that take new weights."""
SERVERS = (*ENGINES, "openai")
_FORMS = "sglang:URL, vllm:URL or openai:MODEL@URL"
_OPENAI = "https://api.openai.com"
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]{0,63}")
KEY_VARIABLES = {f"{kind.upper()}_{key}" for kind in SERVERS for key in ("API_KEY", "ADMIN_API_KEY")}
"""Those that may hold a server's key, which no agent program inherits. A spec that names one adds it."""


@dataclass(frozen=True)
class Address:
    kind: str
    urls: tuple[str, ...]
    model: str = ""
    variable: str = ""
    """The one that holds these servers' key, if the spec names it."""

    @classmethod
    def parse(cls, spec: str) -> "Address":
        """The messages do not quote the spec, in case a key was pasted into it."""
        kind, _, rest = spec.partition(":")
        rest, is_named, variable = rest.partition("#")
        if is_named and not _VARIABLE.fullmatch(variable):
            raise InputError(
                "After the last URL, # takes the name of a variable, in capitals, and not the key."
            )
        model = ""
        if kind == "openai":
            # A model's name may hold an @ of its own.
            found = re.fullmatch(r"(.+?)@(https?://.*)", rest) or re.fullmatch(r"([^@]+)@(.*)", rest)
            model, rest = found.groups() if found and "://" not in found[1] else ("", "")
        if kind not in SERVERS or not rest.strip():
            raise InputError(f"A server is named as {_FORMS}, with commas between several URLs.")
        urls = [check_url(url) for url in rest.split(",")]
        if kind == "openai":
            urls = [
                url.removesuffix("/chat/completions") if url.count("/") > 2 else f"{url}/v1" for url in urls
            ]
        else:
            urls = [url.removesuffix("/v1") for url in urls]
        return cls(kind, tuple(dict.fromkeys(urls)), model, variable)

    def key_for(self, url: str) -> str:
        """The variable whose key `url` may be sent, if any. OpenAI's is often set, and is no other host's."""
        if self.variable and not os.environ.get(self.variable):
            raise InputError(f"The variable after # in the address of {url} is not set.")
        KEY_VARIABLES.update(filter(None, [self.variable]))
        if self.variable or self.kind != "openai":
            return self.variable or f"{self.kind.upper()}_API_KEY"
        home = os.environ.get("OPENAI_BASE_URL") or _OPENAI
        return "OPENAI_API_KEY" if _origin(url) == _origin(home) else ""

    def __str__(self) -> str:
        model, variable = self.model and f"{self.model}@", self.variable and f"#{self.variable}"
        return f"{self.kind}:{model}{','.join(self.urls)}{variable}"


def _origin(url: str) -> list[str]:
    return url.strip().lower().split("/")[:3]


def check_url(url: str) -> str:
    """`url` with its scheme and no closing slash. It is kept in run folders, so it may hold no secret."""
    import httpx  # It is slow to import, and every run's settings need this module.

    url = url.strip() if "://" in url else f"http://{url.strip()}"
    if any(mark in url for mark in "@?#"):
        raise InputError("A server's address cannot hold a password or a query. Keys go in the environment.")
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or not 0 < (parsed.port or 1) < 2**16:
        raise InputError(f"{url!r} is not a server's address. Write one like http://localhost:30000.")
    return url.rstrip("/")
