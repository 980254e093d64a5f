"""Changes to a TOML document that can be told from the user's own text, and taken back."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from typing import Any, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

Keys = tuple[str, ...]


class Edit(NamedTuple):
    """One entry: an item of the list under some keys, or else the value under them."""

    keys: Keys
    is_item: bool
    value: Any  # None takes the user's entry away
    was: Any = None  # the user's entry that it replaces

    @property
    def identity(self) -> tuple[Keys, str, str]:
        """The same for edits that differ only in how a formatter would spell them."""
        return self.keys, digest(self.value), digest(self.was)

    def reversed(self) -> Edit:
        """Return the edit that takes it back."""
        return self._replace(value=self.was, was=self.value)


def digest(value: Any) -> str:
    """Return a short name for a value; empty for none."""
    if isinstance(value, str):
        with suppress(InvalidRequirement):
            value = str(Requirement(value))
    return (
        "" if value is None else hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:8]
    )


def under(document: Any, keys: Keys) -> Any:
    """Return the value under some keys; None if there is none."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document
