"""Passwords and tokens in URLs, settings and logs: finding them, hiding them, and making them fit to be sent."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import quote

_BEFORE_HOST = r"@(?=(?:[\w-]+\.[\w.-]+|localhost|[\w-]+:[0-9]+|\[[0-9a-fA-F:]+\])(?![\w@.-]))"
_USER = r"[^/\s:\[]{0,300}:"
_NO_PORT = r"(?![0-9]+\b|[\s/\\])"  # nor the rest of a sentence, nor a path on a Windows drive
_PASSWORD = r"(?:(?!://).){1,300}?"
# People type passwords as they are, with slashes, spaces and at-signs. These are the forms, the likeliest first.
_FORMS = (
    rf"[^/\s]+{_BEFORE_HOST}",
    rf"{_USER}{_NO_PORT}{_PASSWORD}{_BEFORE_HOST}",
    # The password starts with digits. Before a port, a name would have a dot; and after a repository, @ is its branch.
    rf"(?<!\+http://)(?<!\+https://)(?<!\+ssh://)(?!localhost:)[\w-]+:(?!\s){_PASSWORD}{_BEFORE_HOST}",
    r"[^/\s]+@",
    rf"{_USER}{_NO_PORT}{_PASSWORD}@(?=\w)",
)
_LOGIN = rf"(?<=://)(?!git@)(?:{'|'.join(_FORMS)})"
_SECRET_NAME = r"[\w-]*(?:token|key|secret|signature|sig|pass|password|passwd|pwd|credentials?|auth|authorization)"
_SECRET_QUERY = rf"""(?i)([?&]{_SECRET_NAME}=)[^&#\s"']+"""
# conda's channels have a token in their path. An ordinary word there, as in /t/torch/, is none.
_TOKEN_IN_PATH = r"""(://[^/\s]+(?:/[\w.-]+){0,3}?)(?<!/source)/t/(?![a-z]{1,10}\b(?!-))[\w-]{4,}(?![^/\s"',:])"""
_TOML_TEXT = r"""(?s:"{3}.*?(?:"{3}|\Z)|'{3}.*?(?:'{3}|\Z))|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'"""
_SECRET_SETTING = rf"""(?i)(\b{_SECRET_NAME}["']?\s*=\s*)(?:{_TOML_TEXT})"""
# In a log, a secret follows its name, or is known by its issuer's prefix. True, <pad> and pad_token are only settings.
_NAME_IN_A_LOG = (
    r"(?<!tik)(?<!pad_)(?<![eb]os_)(?:token|secret(?:_key_base)?|password|passwd|(?<=[_-])(?:key|pass|pwd|auth)|apikey)"
)
_QUOTED = r"""\[?b?\\?(?:"(?!<)[^"\n]{4,200}"|'(?!<)[^'\n]{4,200}')"""
_WORD = r"""(?!True\b|False\b|None\b)[^\s"'`<]{4,200}"""
_RANDOM = r"(?=[\w+/=-]{0,60}\d)[\w+/=-]{8,200}(?!\.\w|[\w+/=-])"  # after a colon, any other word is prose
_SECRETS_IN_A_LOG = (
    rf"""(?i)(?P<before>{_NAME_IN_A_LOG}(?:\\?["'])?(?:=(?!=)| = |(?P<colon>: ?))"""
    rf"""|--[\w-]{{0,30}}{_NAME_IN_A_LOG}(?: (?!-)|["'], ?(?!["']-))"""  # on a command line, or in a list
    r"|\bBearer |Authorization: (?:Basic|token) "
    r"|\bCookie: |(?<!\S)(?:-u|--user) [\w.@-]{1,60}:(?!//|\\))"
    rf"(?:{_QUOTED}|(?(colon){_RANDOM}|{_WORD}))"
)
_ISSUED_TOKEN = (
    r"\b(?:(?:hf_|gsk_|gh[opsu]_|AKIA)[A-Za-z0-9]{16,}"
    r"|(?:sk-|AIza|github_pat_|glpat-|nvapi-|pypi-AgE)(?=[\w-]{0,60}\d)[\w-]{16,})"
)


def _replaced(text: str, login: str, secret: str) -> str:
    if "/t/" in text:
        text = re.sub(_TOKEN_IN_PATH, rf"\1/t/{secret}" if secret else r"\1", text)
    if "@" in text:
        text = re.sub(_LOGIN, login, text)
    return re.sub(_SECRET_QUERY, rf"\1{secret}", text) if "=" in text else text


def may_hold_credentials(text: str) -> bool:
    """Tell at a glance whether a text is worth searching for credentials."""
    return "@" in text or "=" in text or "/t/" in text


def redact(text: str) -> str:
    """Hide the credentials in every URL of `text`."""
    return _replaced(text, "****@", "****")


def redact_settings(text: str) -> str:
    """Hide the credentials in some lines of TOML: those in URLs, and those with a key of their own."""
    return redact(re.sub(_SECRET_SETTING, r'\1"****"', text))


def redact_log(text: str) -> str:
    """Hide the credentials in some lines of a log: those in URLs, those after their name, and tokens of known kinds."""
    return re.sub(_ISSUED_TOKEN, "****", re.sub(_SECRETS_IN_A_LOG, r"\g<before>****", redact(text)))


def redact_document(value: Any) -> Any:
    """Redact every text in a value that is about to become JSON."""
    if isinstance(value, dict):
        return {key: redact_document(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [redact_document(item) for item in value]
    return redact(value) if isinstance(value, str) else value


def strip_credentials(url: str) -> str:
    """Drop the credentials from a URL that is going into a file."""
    return _replaced(url, "", "")


def without_login(url: str) -> str:
    """Return the URL with no user and password, and with any token in its query."""
    return re.sub(_LOGIN, "", url, count=1)


def is_recorded_url(recorded: str, url: str) -> bool:
    """Tell whether a record certainly names a URL. It lacks any key in the query, which may be what picks the file."""
    return without_login(recorded) == without_login(url)


def with_quoted_login(url: str) -> str:
    """Return the URL with its user and password percent-encoded, so that every tool finds the same host in it."""
    if "@" not in url:
        return url
    return re.sub(_LOGIN, lambda login: quote(login[0][:-1], safe=":%${}") + "@", url, count=1)
