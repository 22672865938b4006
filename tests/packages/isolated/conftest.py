import os

import pytest

from fleet import output_of
from hosts import Hosts


@pytest.fixture(scope="session", autouse=True)
def own_namespaces():
    """These tests mount over system folders and use fixed ports, so they must not run outside."""
    is_isolated = os.getpid() == 1 and output_of("ip", "link", "show", "up") == ""
    assert is_isolated, "start these with tests/packages/run"
    output_of("ip", "link", "set", "lo", "up")


@pytest.fixture
def hosts(tmp_path):
    with Hosts(tmp_path) as hosts:
        yield hosts
