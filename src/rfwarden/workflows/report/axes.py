"""Where values fall along a chart's axis."""

import math
from dataclasses import dataclass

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
