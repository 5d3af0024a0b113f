"""Finding the figures that a table or a plot names."""

from typing import Any

from rfwarden.bench.definition import Plot, Table
from rfwarden.bench.experiment import Result

_BYTES_PER_MB = 1e6


def at(tree: Any, path: str) -> Any:
    """None where there is nothing. A figure whose name ends in `bytes` comes in megabytes."""
    for key in filter(None, path.split("/")):
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree / _BYTES_PER_MB if path.endswith("_bytes") and isinstance(tree, int | float) else tree


def leads_somewhere(tree: Any, path: str) -> bool:
    """Also to a null, which is a figure that the run did not reach."""
    parent, _, key = path.strip("/").rpartition("/")
    return not key or (isinstance(found := at(tree, parent), dict) and key in found)


def rows_of(view: Table | Plot, result: Result) -> dict[str, Any]:
    rows = {result["experiment"]: result} if view.rows == "." else at(result, view.rows)
    return {name: rows[name] for name in view.only or rows if name in rows} if isinstance(rows, dict) else {}
