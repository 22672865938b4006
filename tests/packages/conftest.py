import signal

import pytest

from fleet import Fleet
from harness import PATIENCE_S


@pytest.fixture(autouse=True)
def time_limit():
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test hung"))
    signal.alarm(5 * PATIENCE_S)
    yield
    signal.alarm(0)


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path) as fleet:
        yield fleet


@pytest.fixture
def proxy(fleet):
    return fleet.add_proxy()
