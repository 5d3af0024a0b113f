"""Filling a template, and writing the page."""
# MERGED workflows.report.axes: Where values fall along a chart's axis.

import math
import os
from dataclasses import dataclass
from pathlib import Path

import jinja2

from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.core.text import format_hertz, format_seconds
from rfwarden.recordings.storage import explain_os_errors, open_file


def check_report_target(path: Path) -> None:
    """Refuse, before the work starts, a path where a report cannot be written or would replace something else."""
    with explain_os_errors(path):
        if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or _is_html(path))):
            raise InputError(path, "exists and is not an HTML page", "Give a new file name, such as report.html")
        folder = Path(os.path.realpath(path)).parent
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(path, "cannot be written", "Check that its folder exists and is writable")


def write_page(path: Path, template: str, **values: object) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rfwarden.workflows.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"hertz": format_hertz, "seconds": format_seconds, "counted": _counted}
    # A file name that is not UTF-8 holds lone surrogates.
    content = environment.get_template(template).render(values).encode(errors="backslashreplace")
    check_report_target(path)
    with replacing(path) as file:
        file.write(content)


def _is_html(path: Path) -> bool:
    with open_file(path) as file:
        return file.read(256).decode("utf-8-sig", "replace").lstrip().lower().startswith(("<!doctype html", "<html"))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


SECONDS = {"s": 1.0, "ms": 1e-3, "µs": 1e-6}
HERTZ = {"MHz": 1e6, "kHz": 1e3, "Hz": 1.0}


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    start: float
    """Where `low` is drawn, in the SVG's units."""
    end: float
    unit: float = 1.0
    """Ticks are written in multiples of this."""

    def place(self, value: float) -> float:
        """Values beyond the axis are drawn at its ends."""
        share = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self, most: int) -> list[tuple[float, str]]:
        """The places and texts of round values."""
        low, high = self.low / self.unit, self.high / self.unit
        decade = 10.0 ** math.floor(math.log10((high - low) / most))
        step = next(decade * factor for factor in (1, 2, 5, 10) if (high - low) / (decade * factor) <= most)
        decimals = max(-math.floor(math.log10(step) + 1e-9), 0)
        multiples = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
        return [(self.place(each * step * self.unit), f"{each * step:.{decimals}f}") for each in multiples]


def axis_with_unit(name: str, span: tuple[float, float], ends: tuple[float, float], units: dict[str, float]) -> Axis:
    """An axis in the largest of `units` that its values reach."""
    largest = max(map(abs, span))
    unit = next((unit for unit, size in units.items() if largest >= size), list(units)[-1])
    return Axis(f"{name} ({unit})", *span, *ends, units[unit])
