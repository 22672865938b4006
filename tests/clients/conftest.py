import os
import shutil
import signal
from contextlib import closing
from pathlib import Path

import pytest

from harness import PATIENCE_S, TARGET
from harness.programs import Driver
from harness.relay import Relay
from harness.servers import Bed, redis_program


def pytest_configure():
    folders = [TARGET / "debug"]
    if "TEST_REDIS_SERVER" in os.environ:
        folders.append(Path(shutil.which(redis_program())).parent)
    os.environ["PATH"] = os.pathsep.join([*map(str, folders), os.environ["PATH"]])


@pytest.fixture(autouse=True)
def time_limit():
    def give_up(*_):
        pytest.fail("the test hung")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(5 * PATIENCE_S)
    yield
    signal.alarm(0)


@pytest.fixture
def bed(tmp_path):
    with Bed(tmp_path) as bed:
        yield bed


@pytest.fixture
def proxy(bed):
    return bed.proxy()


@pytest.fixture(params=[1, 3], ids=["one shard", "three shards"])
def sharded(request, bed):
    return bed.proxy(shards=request.param)


@pytest.fixture
def drive(bed):
    return lambda language, server: bed.enter_context(closing(Driver(language, server.url)))


@pytest.fixture
def relay_to(bed):
    return lambda proxy: bed.enter_context(closing(Relay(proxy)))
