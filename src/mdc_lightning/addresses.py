"""Web addresses, whose credentials and queries may be secrets."""

import re

SCHEMES = ("http://", "https://", "s3://")
_SCHEME = r"(?:https?|s3)://?"  # Code that takes an address for a path drops a slash.
# A password may hold an @, and even a slash: a colon that is followed by no port starts one.
_CREDENTIALS = re.compile(rf"(?i)({_SCHEME})(?:[^/\s:\[]*:(?!\d+/)\S*@|[^/\s]*@)")
# People leave spaces in addresses, so a query runs on over each next word that has an & or an =.
_QUERY = re.compile(rf"(?i)({_SCHEME}(?:(?!{_SCHEME})[^?#\n])*)([?#]\S+(?: [^\s:&=]*[&=]\S*)*)")
_LONGEST_ADDRESS = 16_384
_CLOSING = "'\".,:;)]"


def is_address(name: str) -> bool:
    """Whether a cell names something to download."""
    return name[:8].lower().startswith(SCHEMES)


def without_secrets(text: str) -> str:
    """Some text, in which every address has lost its user name, password, query and fragment."""
    return _QUERY.sub(_without_query, _CREDENTIALS.sub(r"\1", text))


def start_of(text: str, length: int) -> str:
    """The start of a cell, for a message. The secrets go first, since half an address no longer shows them as such."""
    return without_secrets(text[:_LONGEST_ADDRESS])[:length]


def _without_query(found: re.Match[str]) -> str:
    """The marks that close a quotation or a sentence stay."""
    address, query = found.groups()
    return address + query[len(query.rstrip(_CLOSING)) :]
