"""Takes a lock in one thread, and releases it in another."""

from collections.abc import Callable
from concurrent.futures import Executor, Future

from lock import Lease, Locks


def start(locks: Locks, workers: Executor, name: str, job: Callable[[Lease], None]) -> Future[None]:
    """Raises BusyError at once. The future reports the job's failure, or the release's."""
    lease = locks.acquire(name, 10_000)

    def finish() -> None:
        with lease:
            lease.extend(10_000)  # It may have run out while the job waited for a worker.
            job(lease)

    return workers.submit(finish)
