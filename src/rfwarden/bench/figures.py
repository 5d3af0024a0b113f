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


def rows_of(view: Table | Plot, result: Result) -> dict[str, Any]:
    rows = {result["experiment"]: result} if view.rows == "." else at(result, view.rows)
    return {name: rows[name] for name in view.only or rows if name in rows} if isinstance(rows, dict) else {}
