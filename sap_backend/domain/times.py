"""Times as callers write them and as replies give them."""

import re
from datetime import UTC, datetime, timedelta

from sap_backend.domain.errors import InvalidArgument

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SPAN = re.compile(r"(\d{1,6}(?:\.\d+)?) ?(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)")


def from_seconds(seconds: float) -> datetime:
    """On Windows, `datetime.fromtimestamp` fails before 1970 and after 3000."""
    return _EPOCH + timedelta(seconds=seconds)


def iso(moment: datetime | float) -> str:
    when = moment if isinstance(moment, datetime) else from_seconds(moment)
    return when.strftime("%Y-%m-%dT%H:%M:%SZ")


def in_utc(moment: datetime) -> datetime:
    if moment.tzinfo is UTC:  # As nearly all of a tenant's hundred thousand runs are.
        return moment
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def start_of_period(since: str) -> datetime:
    """Raises: InvalidArgument"""
    now, text = datetime.now(UTC), since.strip() or "24h"
    try:
        # A capital M could as well mean months.
        if (span := _SPAN.fullmatch(text.lower())) and not text.endswith("M"):
            return now - timedelta(seconds=float(span[1]) * _UNITS[span[2][0]])
        start = in_utc(datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        raise InvalidArgument(
            "since must be an ISO time such as 2027-01-31T18:00:00+01:00, or a span such as 90m, 12h or 7d."
        ) from None
    if start > now:
        raise InvalidArgument(
            f"since is in the future: it is {iso(now)} now. A time without an offset is UTC."
        )
    return start
