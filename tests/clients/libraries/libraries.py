import asyncio
from concurrent.futures import Future, ThreadPoolExecutor, wait
from types import SimpleNamespace

import aioredlock
import pottery
import redis_lock
import redlock
from celery import Celery
from celery_once import AlreadyQueued
from celery_once.backends import Redis as OnceBackend
from django.conf import settings
from django.core.cache import cache
from lines import TTL_MS, TTL_S, URL, serve
from redbeat.schedulers import RedBeatScheduler, acquire_distributed_beat_lock
from redis import Redis
from redis.lock import Lock

settings.configure(
    CACHES={"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": URL}}
)
LOOP = asyncio.new_event_loop()


class RedisPy:
    def __init__(self, lock: Lock) -> None:
        self.lock = lock

    def acquire(self) -> bool:
        return self.lock.acquire(blocking=False) and self.lock.owned()

    def extend(self) -> bool:
        return self.lock.extend(TTL_S, replace_ttl=True) and self.lock.extend(1)

    def release(self) -> bool:
        self.lock.release()
        return True


class RedBeat:
    """It can only wait for its lock, which belongs to the thread that took it."""

    def __init__(self) -> None:
        app = Celery(set_as_current=False)
        app.conf.update(redbeat_redis_url=URL, redbeat_lock_timeout=TTL_S)
        self.scheduler = RedBeatScheduler(app, max_interval=0.05, lazy=True)
        self.beat = ThreadPoolExecutor(1)
        self.starting: Future[None] | None = None

    def acquire(self, patience_s: float = 30) -> bool:
        if not self.starting or (self.starting.done() and not self.scheduler.lock):
            sender = SimpleNamespace(scheduler=self.scheduler)
            self.starting = self.beat.submit(acquire_distributed_beat_lock, sender)
        if wait([self.starting], patience_s).done:
            self.starting.result()
        return self.scheduler.lock is not None

    def contend(self) -> bool:
        return self.acquire(0.5)

    def extend(self) -> bool:
        self.beat.submit(self.scheduler.tick).result()
        return True

    def release(self) -> bool:
        self.beat.submit(self.scheduler.close).result()
        return True


class CeleryOnce:
    def __init__(self) -> None:
        self.backend = OnceBackend({"url": URL + "/0"})

    def acquire(self) -> bool:
        try:
            self.backend.raise_or_lock("qo_task", TTL_S)
        except AlreadyQueued as queued:
            assert 0 < queued.countdown <= TTL_S
            return False
        return True

    def release(self) -> bool:
        return self.backend.clear_lock("qo_task") == 1


class PythonRedisLock:
    def __init__(self) -> None:
        self.lock = redis_lock.Lock(Redis.from_url(URL), "python-redis-lock", expire=TTL_S)

    def acquire(self) -> bool:
        return self.lock.acquire(blocking=False) and self.lock.locked()

    def extend(self) -> bool:
        self.lock.extend()
        return True

    def release(self) -> bool:
        self.lock.release()
        return True


class Pottery:
    def __init__(self) -> None:
        masters = {Redis.from_url(URL)}
        self.lock = pottery.Redlock(
            key="pottery", masters=masters, auto_release_time=TTL_S, raise_on_redis_errors=True
        )

    def acquire(self) -> bool:
        return self.lock.acquire(blocking=False) and self.lock.locked() > 0

    def extend(self) -> bool:
        self.lock.extend()
        return True

    def release(self) -> bool:
        self.lock.release()
        return True


class RedlockPy:
    def __init__(self) -> None:
        self.manager = redlock.Redlock([URL], retry_count=1, retry_delay=0.01)

    def acquire(self) -> bool:
        self.lock = self.manager.lock("lock:redlock-py", TTL_MS)
        return bool(self.lock)

    def release(self) -> bool:
        self.manager.unlock(self.lock)
        return True


class AioRedlock:
    def __init__(self) -> None:
        asyncio.set_event_loop(LOOP)
        self.manager = aioredlock.Aioredlock([URL], retry_count=1)

    def acquire(self) -> bool:
        try:
            self.lock = LOOP.run_until_complete(self.manager.lock("lock:aioredlock", TTL_S))
        except aioredlock.LockError as error:
            # Its script's own word for a busy lock.
            assert str(error.__cause__).endswith("ERROR"), error.__cause__
            return False
        return LOOP.run_until_complete(self.lock.is_locked())

    def extend(self) -> bool:
        LOOP.run_until_complete(self.manager.extend(self.lock, TTL_S))
        return True

    def release(self) -> bool:
        LOOP.run_until_complete(self.manager.unlock(self.lock))
        return True


serve(
    {
        "redis-py": lambda: RedisPy(Redis.from_url(URL).lock("lock:redis-py", timeout=TTL_S)),
        "django-redis": lambda: RedisPy(cache.lock("lock:django", timeout=TTL_S)),
        "celery-redbeat": RedBeat,
        "celery_once": CeleryOnce,
        "python-redis-lock": PythonRedisLock,
        "pottery": Pottery,
        "redlock-py": RedlockPy,
        "aioredlock": AioRedlock,
    }
)
