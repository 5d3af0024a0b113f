"""Filling a template, and writing the page."""

import os
from pathlib import Path

import jinja2

from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.core.units import format_hertz, format_seconds
from rfwarden.recordings.storage import explaining, reading


def check_report_target(path: Path) -> None:
    """Refuse, before the work starts, a path where a report cannot be written or would replace something else."""
    with explaining(path):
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
    with reading(path) as file:
        return file.read(256).decode("utf-8-sig", "replace").lstrip().lower().startswith(("<!doctype html", "<html"))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
