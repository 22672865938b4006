"""Run this after editing an example, to copy it into the pages that show it."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "docs/clients.md", ROOT / "docs/recipes.md"]
# A line that is only a link to an example, and the code block after it.
LISTING = re.compile(r"^(\[examples/\S+\]\(\.\./(\S+)\):\n\n```\w+\n).*?^```$", re.M | re.S)


def refreshed(page: Path) -> str:
    return LISTING.sub(lambda m: f"{m[1]}{(ROOT / m[2]).read_text()}```", page.read_text())


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(refreshed(page))
