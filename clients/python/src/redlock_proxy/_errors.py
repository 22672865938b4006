class LockError(Exception):
    """The base of this package's errors."""


class BusyError(LockError):
    """Someone else holds the lock."""


class UnavailableError(LockError):
    """No proxy could be reached, had a quorum or had room."""


class RefusedError(LockError):
    """A wrong request or password, or an error from a fenced command."""


class LostError(LockError):
    """The lease could not be kept. Someone else may hold the lock now, or soon."""


class StaleError(LostError):
    """The shard has seen a later holder, and did not run the fenced command."""


class UncertainError(LockError):
    """A fenced command may or may not have run."""
