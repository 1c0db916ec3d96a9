"""A user's URL, parted into what may be shown and what only the file system may see."""

import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

_URL = re.compile(r"[a-zA-Z][\w+.:-]*://")
# People paste secrets that hold "/" or "@" unescaped, so a password runs to the last "@". A port is no password.
_CREDENTIALS = re.compile(r"://(?:(?P<user>[^/:?]*):(?!\d{1,5}/)(?P<password>.*)|(?P<token>[^/?]*))@")
_NAMES_CONTAINER = "abfs", "az"  # in container@account


class Url(str):
    """It holds no credentials."""

    def __truediv__(self, name: str) -> "Url":
        return Url(f"{self}/{name}" if name else self)


class Address(NamedTuple):
    url: Url
    target: str  # for fsspec, with `options`
    options: dict[str, Any]
    secrets: list[str]


def is_url(path: object) -> bool:
    return isinstance(path, str) and bool(_URL.match(path))


def shown(path: Any) -> Any:
    """A path or URL, as it may be stored and printed."""
    return str(parse(path).url) if is_url(path) else path


def parse(url: str) -> Address:
    """A query holds options of the file system. S3's takes its keys only as options."""
    options: dict[str, Any] = {}
    found = None if url.startswith(_NAMES_CONTAINER) else _CREDENTIALS.search(url)
    if found and "?" in url[: found.start()]:  # they belong to a URL in the query, such as an endpoint's
        found = None
    scheme, _, rest = (url[: found.start()], "", url[found.end() :]) if found else url.partition("://")
    place, _, query = rest.partition("?")
    place, credentials = place.rstrip("/"), found[0] if found else "://"
    for name, value in parse_qsl(query):
        options[name] = {"true": True, "false": False}.get(value.lower(), value)
    secrets = [*(found.groups() if found else ()), *(each for each in options.values() if type(each) is str)]
    if found and found["user"] and scheme in ("s3", "s3a"):
        options, credentials = options | {"key": unquote(found["user"]), "secret": unquote(found["password"])}, "://"
    secrets = [form for each in secrets if each and len(each) > 3 for form in (each, unquote(each))]
    return Address(Url(f"{scheme}://{place}"), scheme + credentials + place, options, secrets)
