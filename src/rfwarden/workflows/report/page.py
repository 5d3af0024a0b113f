"""Writing a report's page from a template, with matplotlib's plots as inline SVG.

Users' text reaches a page only through the templates, which escape it. None goes to matplotlib, which would read `$`
as mathtext and lacks the glyphs of most scripts.
"""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import jinja2
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.core.text import counted, format_local, format_seconds, format_span, format_zone
from rfwarden.recordings.storage import explain_os_errors, open_file

_FAINT, _RULE = "#5d6875", "#dde2e7"  # as in the style sheet
_PLOT_STYLE = {
    "svg.fonttype": "none",  # text stays text, in the page's font
    "svg.hashsalt": "rfwarden",  # the same plot gives the same bytes
    "font.family": "DejaVu Sans",
    "font.size": 12,
    "text.color": _FAINT,
    "axes.labelcolor": _FAINT,
    "axes.linewidth": 0,
    "axes.facecolor": "none",
    "axes.titley": 1,  # spares matplotlib a slow search for the place of a title
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-12, 12),
    "xtick.color": _FAINT,
    "ytick.color": _FAINT,
    "grid.color": _RULE,
    "path.simplify_threshold": 0.5,  # pixels; bounds the size of a curve, however many points it has
}


@dataclass(frozen=True)
class FrequencyUnit:
    """The one unit of all frequencies on a page.

    >>> MEGAHERTZ(2_437_123_456, 8e5), MEGAHERTZ.range(433.92e6, 434.5e6, 2e4), MEGAHERTZ.width(12_345)
    ('2437.12 MHz', '433.920 to 434.500 MHz', '0.012 MHz')
    """

    name: str
    size_hz: float

    def __call__(self, value_hz: float, width_hz: float | None = None) -> str:
        """Return a frequency to within a twentieth of its signal's width, or else to the hertz."""
        if width_hz is None:
            return f"{round(value_hz) / self.size_hz:z.13g} {self.name}"
        decimals = max(-math.floor(math.log10(width_hz / 10 / self.size_hz)), 0) if width_hz > 0 else 3
        return f"{value_hz / self.size_hz:z.{decimals}f} {self.name}"

    def width(self, width_hz: float) -> str:
        return self(width_hz, width_hz)

    def range(self, low_hz: float, high_hz: float, width_hz: float) -> str:
        """Return the range of a signal's channels, or one frequency if it stays on one."""
        if high_hz - low_hz < width_hz / 2:
            return self((low_hz + high_hz) / 2, width_hz)
        return f"{self(low_hz, width_hz).split()[0]} to {self(high_hz, width_hz)}"


MEGAHERTZ, KILOHERTZ = FrequencyUnit("MHz", 1e6), FrequencyUnit("kHz", 1e3)


def check_report_target(path: Path) -> None:
    """Refuse, before the work starts, a path where a report cannot be written or would replace something else."""
    with explain_os_errors(path):
        if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or _is_html(path))):
            raise InputError(path, "exists and is not an HTML page", "Give a new file name, such as report.html")
        folder = Path(os.path.realpath(path)).parent
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(path, "cannot be written", "Check that its folder exists and is writable")


def render(template: str, **values: object) -> str:
    """Return a template, filled with these values."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rfwarden.workflows.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"seconds": format_seconds, "span": format_span, "counted": counted, "percent": _percent}
    environment.filters |= {"local": format_local, "zone": format_zone}
    return environment.get_template(template).render(values)


def write_page(path: Path, template: str, **values: object) -> None:
    """Fill a template with these values, and replace the file atomically."""
    # A file name that is not UTF-8 holds lone surrogates.
    content = render(template, **values).encode(errors="backslashreplace")
    check_report_target(path)
    with replacing(path) as file:
        file.write(content)


@contextmanager
def plotting(size: tuple[int, int], frame: tuple[int, int, int, int]) -> Iterator[Axes]:
    """Yield empty axes in the reports' style, whatever the user's matplotlibrc says. Call `to_svg` within the block.

    `size` is the figure's (width, height) and `frame` the axes' (left, top, width, height), in the SVG's pixels.
    """
    (full_width, full_height), (left, top, width, height) = size, frame
    with style.context(["default", _PLOT_STYLE]):
        figure = Figure((full_width / 72, full_height / 72), dpi=72, frameon=False)
        bottom = full_height - top - height
        yield figure.add_axes((left / full_width, bottom / full_height, width / full_width, height / full_height))


def to_svg(axes: Axes) -> str:
    """Return the figure of these axes as the contents of an `<svg>` element, to which a template can add."""
    file, figure = io.StringIO(), axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return file.getvalue().partition("</defs>")[2].removesuffix("</svg>\n")


def _is_html(path: Path) -> bool:
    with open_file(path) as file:
        return file.read(256).decode("utf-8-sig", "replace").lstrip().lower().startswith(("<!doctype html", "<html"))


def _percent(share: float) -> str:
    return f"{100 * share:.3f}%"
