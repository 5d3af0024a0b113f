"""Filling the results page from the JSON beside it: `python -m rfwarden.bench.page docs/results.md`."""

import json
import re
import sys
from pathlib import Path

from rfwarden.bench.definition import find_definition, read_definition
from rfwarden.bench.plots import write_plots
from rfwarden.bench.tables import markdown

_BLOCK = re.compile(r"<!-- bench (\S+) -->\n.*?<!-- end -->", re.DOTALL)
_IMAGE = re.compile(r"!\[.*?\]\(\w+/(\S+)\.png\)")


def filled(page: Path) -> str:
    """The page's text, with each marked block made from NAME.json in the folder that has the page's name."""

    def block(match: re.Match[str]) -> str:
        tables = markdown(read_definition(find_definition(match[1])), _result(page, match[1]))
        return f"<!-- bench {match[1]} -->\n{tables}\n<!-- end -->"

    return _BLOCK.sub(block, page.read_text("utf-8"))


def update(page: Path) -> None:
    """Rewrite the page, and draw the plots that it shows."""
    page.write_text(text := filled(page), "utf-8")
    for name in _IMAGE.findall(text):
        write_plots(read_definition(find_definition(name)), _result(page, name), page.with_suffix("") / f"{name}.png")


def _result(page: Path, name: str) -> dict[str, object]:
    return json.loads((page.with_suffix("") / f"{name}.json").read_bytes())


if __name__ == "__main__":
    update(Path(sys.argv[1]))
