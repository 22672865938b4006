"""Runs clients/node/test/client.test.mjs on real servers."""

import os

from fleet import output_of
from harness import ROOT
from harness.relay import lose_first_reply


def test_the_node_package(fleet, proxy):
    relay = fleet.relay_to(proxy)
    relay.faults = {"FENCED": lose_first_reply(lambda: proxy.call("GET", "uncertain"))}
    urls = {"REDLOCK_URL": proxy.url, "LOSSY_URL": relay.url, "ABSENT_URL": fleet.absent_url()}
    said = output_of(
        *("node", "--test-reporter=tap", ROOT / "clients/node/test/client.test.mjs"),
        env={**os.environ, **urls},
    )
    assert "# fail 0" in said and "# pass 0" not in said and "Warning" not in said, said
