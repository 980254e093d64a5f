"""A limit on how recently a file was uploaded, which keeps out releases that nobody has had time to vet."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

from pip_gpu.credentials import strip_credentials
from pip_gpu.errors import UsageError

_SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60}
_DURATION = re.compile(r"(?i)P([0-9]{1,5})([WD])|PT([0-9]{1,5})([HM])|([0-9]{1,5}) ?(w|d|h|min)[a-z]*")


class UndatedFiles(UsageError):
    """A source does not say when its files were uploaded."""


class Cutoff(NamedTuple):
    """The moment from which uploads are too new."""

    moment: datetime
    setting: str  # what asked for it, as messages name it

    @classmethod
    def parse(cls, text: str, setting: str) -> Cutoff:
        """Read a date, a time, or an age such as P7D or `7 days`. A time with no zone is local."""
        try:
            if age := _DURATION.fullmatch(text.strip()):
                count, unit = filter(None, age.groups())
                return cls(
                    datetime.now(timezone.utc) - timedelta(seconds=int(count) * _SECONDS[unit[0].lower()]), setting
                )
            return cls(_moment(text).astimezone(timezone.utc), setting)
        except (ValueError, OverflowError):
            raise UsageError(
                f"{setting} is {text!r}, and not a date such as 2026-01-31 or an age such as P7D."
            ) from None

    def admits(self, upload_time: str | None, page: str) -> bool:
        """Tell whether a file of a page is old enough. As in pip, one with no upload time is an error."""
        if not upload_time:
            message = f"{self.setting} cannot be honoured: {strip_credentials(page)} gives no upload times."
            raise UndatedFiles(message)
        return _moment(upload_time).astimezone(timezone.utc) < self.moment


def _moment(text: str) -> datetime:
    """Before Python 3.11, `fromisoformat` knows neither Z nor every length of fraction."""
    return datetime.fromisoformat(re.sub(r"\.[0-9]+", "", text.strip()).replace("Z", "+00:00"))
