"""Token buckets."""

import math
import time
from contextvars import ContextVar
from dataclasses import dataclass

from cachetools import TTLCache

in_background: ContextVar[bool] = ContextVar("in_background", default=False)
"""True in tasks that fill the index. They wait as long as it takes, and leave a reserve for people."""


@dataclass
class Bucket:
    tokens: float = 0.0
    updated: float = 0.0
    """Seconds since 1970, so a new bucket is full at its first refill."""
    paused_until: float = 0.0


@dataclass(frozen=True, slots=True)
class Rate:
    per_minute: float
    burst: float

    def wait(self, bucket: Bucket, reserve: float = 0) -> float:
        """Refill `bucket`. Returns the seconds until it has a token beyond this share of its burst, or 0."""
        now = time.time()
        bucket.tokens = min(self.burst, bucket.tokens + max(now - bucket.updated, 0) * self.per_minute / 60)
        bucket.updated = now
        lacking = reserve * self.burst + 1 - bucket.tokens
        return max(lacking * 60 / self.per_minute, bucket.paused_until - now, 0)


class Buckets:
    """One for each caller. Those unused for a while are full again, and are forgotten."""

    def __init__(self) -> None:
        self._held: TTLCache[str, Bucket] = TTLCache(math.inf, ttl=600)

    def of(self, subject: str) -> Bucket:
        bucket = self._held[subject] = self._held.get(subject) or Bucket()
        return bucket
