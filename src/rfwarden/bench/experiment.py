"""What every benchmark is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rfwarden.bench.definition import Definition, Scale
from rfwarden.core.progress import Progress

Result = dict[str, Any]
"""Figures by name, ready for JSON."""


@dataclass(frozen=True)
class Setting:
    definition: Definition
    scale: Scale
    data: Path | None
    out: Path
    """A folder of the experiment's own."""
    progress: Progress

    def size(self, smoke: int, default: int) -> int:
        return smoke if self.scale == "smoke" else default


Experiment = Callable[[Setting], Result]
