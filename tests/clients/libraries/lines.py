"""The line protocol of README.md."""

import os
import sys
from collections.abc import Callable
from typing import Any

URL = os.environ["REDLOCK_URL"]
TTL_S = 300
TTL_MS = TTL_S * 1000


def serve(libraries: dict[str, Callable[[], Any]]) -> None:
    users: dict[tuple[str, str], Any] = {}
    for line in sys.stdin:
        library, who, verb = line.split()
        if (library, who) not in users:
            users[library, who] = libraries[library]()
        user = users[library, who]
        action = getattr(user, verb, user.acquire if verb == "contend" else None)
        print("none" if action is None else "yes" if action() else "no", flush=True)
