import json
import re

import pytest

from pages import PAGES, ROOT, refreshed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_page_shows_the_files_as_they_are(page):
    assert page.read_text() == refreshed(page), "run python3 tests/clients/pages.py"


def test_every_example_is_linked():
    links = re.findall(r"\]\(\.\./(examples/\S+)\)", "".join(page.read_text() for page in PAGES))
    shown = {ROOT / link for link in links}
    assert shown == {path for path in ROOT.glob("examples/*/*") if path.is_file()}


def test_the_page_names_the_versions_that_are_pinned():
    here = ROOT / "tests/clients"
    pypi = dict(re.findall(r"(\S+)==(\S+)", (here / "requirements.txt").read_text()))
    npm = json.loads((here / "drivers/node/package.json").read_text())["dependencies"]
    crate = re.search(r'"=([\d.]+)"', (here / "drivers/rust/Cargo.toml").read_text())[1]
    pinned = {
        "redis-py": pypi["redis"],
        "RQ": pypi["rq"],
        "Pottery": pypi["pottery"],
        "ioredis": npm["ioredis"],
        "node-redis": npm["redis"],
        "BullMQ": npm["bullmq"],
        "redis-rs": crate,
    }
    page = PAGES[0].read_text()
    assert [name for name, version in pinned.items() if f"{name} {version}" not in page] == []


def test_the_lock_file_names_no_registry():
    # .npmrc keeps npm from recording whichever mirror it used.
    assert '"resolved"' not in (ROOT / "tests/clients/drivers/node/package-lock.json").read_text()
