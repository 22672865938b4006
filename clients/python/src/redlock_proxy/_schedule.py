"""When to renew a lease, and when to tell its holder to stop. Pure: it is handed the times."""

from dataclasses import dataclass, replace
from typing import Self

RENEW_SHARE = 0.25
GIVE_UP_SHARE = 0.75
# With no renewal to wait for, the holder gets more of the lease.
UNRENEWED_GIVE_UP_SHARE = 0.9


@dataclass(frozen=True)
class Schedule:
    """Times on the monotonic clock."""

    start: float
    renew: float
    give_up: float
    end: float

    @classmethod
    def of(cls, sent: float, validity: float, is_renewed: bool) -> Self:
        """Counts from the request: the only time known to be before the masters' own count."""
        give_up = GIVE_UP_SHARE if is_renewed else UNRENEWED_GIVE_UP_SHARE
        return cls(sent, sent + validity * RENEW_SHARE, sent + validity * give_up, sent + validity)

    def after(self, renewal: Self) -> Self:
        """A renewal that hardly moves the end, as at `max_hold`, must not put off the warning."""
        is_capped = abs(renewal.end - self.end) < (renewal.start - self.start) / 4
        return replace(self, renew=renewal.renew) if is_capped else renewal

    def patience(self, proxies: int) -> float:
        """Each proxy gets a turn even if all before it are frozen; a lone one gets two."""
        return (self.end - self.start) * (GIVE_UP_SHARE - RENEW_SHARE) / max(proxies, 2)
