import os
import sys
from concurrent.futures import ThreadPoolExecutor

from lock import BusyError, Locks, LostError, NoQuorumError

WORDS = {BusyError: "busy", NoQuorumError: "noquorum", LostError: "lost"}
locks = Locks(os.environ["REDLOCK_URL"])
workers = ThreadPoolExecutor()

for line in sys.stdin:
    answer = None
    try:
        match line.rstrip("\n").split("\t"):
            case ["acquire", name, ttl, wait]:
                lease = locks.acquire(name, int(ttl), int(wait))
            case ["start", name, ttl, wait]:
                started = workers.submit(locks.acquire, name, int(ttl), int(wait))
                answer = "started"
            case ["join"]:
                lease = started.result()
            case ["extend", ttl]:
                lease.extend(int(ttl))
            case ["release"]:
                with lease:
                    answer = "released"
    except Exception as error:  # noqa: BLE001 - The test judges it.
        answer = WORDS.get(type(error), f"error {error!r}")
    print(answer or f"held {lease.token.decode()} {lease.fence} {lease.remaining_ms()}", flush=True)
