"""What every benchmark is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from rfwarden.core.progress import Progress

Scale = Literal["smoke", "default"]
Result = dict[str, Any]
"""Figures by name, ready for JSON."""


@dataclass(frozen=True)
class Setting:
    scale: Scale
    data: Path | None
    out: Path
    """A folder of the experiment's own."""
    progress: Progress

    def size(self, smoke: int, default: int) -> int:
        return smoke if self.scale == "smoke" else default


Experiment = Callable[[Setting], Result]
