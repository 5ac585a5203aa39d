"""The address at which a browser ends after a sign-in. It holds a code, so it is never kept."""

import re

_PATH = "/miniclaw-sign-in/"
#: Nothing listens there: the person copies it from the address bar. The SDK fills in the hash.
REDIRECT = f"http://localhost:47913{_PATH}{{issuer_hash}}"
_ADDRESS = re.compile(rf"{_PATH}\w{{1,100}}/?\?[^\s<>|`\"'()\[\]]+", re.ASCII)


def as_command(text: str) -> str:
    """A message that holds such an address goes to /signin, and so never to a model."""
    found = _ADDRESS.findall(text) if _PATH in text else []
    # The longest, since a link's label may be a shortened copy.
    return f"/signin {max(found, key=len).rstrip(',;!')}" if found else text


def is_address(text: str) -> bool:
    return bool(_ADDRESS.fullmatch(text))


def without_code(text: str) -> str:
    return _ADDRESS.sub(f"{_PATH}[hidden]", text) if _PATH in text else text
