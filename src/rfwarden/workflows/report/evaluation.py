"""The HTML report of an evaluation: its metrics, the ROC, accuracy by SNR, and the confusion matrix."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from rfwarden.core.paths import StrPath
from rfwarden.datasets.noisy_drone import NOISE
from rfwarden.model.gallery import Evidence
from rfwarden.model.model import Manifest
from rfwarden.workflows.evaluation import IMAGES, Evaluation
from rfwarden.workflows.metrics import Answer, Figures, novelties, roc
from rfwarden.workflows.report.page import plotting, to_svg, write_page

_MOST_CLASSES = 24
_SIZE, _FRAME = (512, 350), (56, 8, 444, 300)  # pixels; see `plotting`
_COLOURS = {Evidence.BOTH: "#175a9e", Evidence.NETWORK: "#d9730d", Evidence.FEATURES: "#2a9d78", IMAGES: "#8a5cc2"}


def write_evaluation_report(evaluation: Evaluation, manifest: Manifest, out: StrPath, subject: str = "") -> None:
    """Write the page. `manifest` is the evaluated model's, and `subject` names the data in the heading."""
    figures = evaluation.figures
    answers = next(iter(evaluation.answers.values()))
    known = _classes(answer for answer in answers if answer.known)
    unknown_classes = _classes(answer for answer in answers if not answer.known)
    rows = sorted(known[:_MOST_CLASSES], key=lambda each: each.label)
    columns = [each.label for each in rows]
    taken_for = sum((each.nearest for each in rows), Counter[str]())
    columns += [label for label, _ in taken_for.most_common() if label not in columns][: _MOST_CLASSES - len(rows)]
    write_page(
        Path(out),
        "evaluation.html",
        subject=subject,
        manifest=manifest,
        evaluation=evaluation,
        figures=figures,
        colours=_COLOURS,
        size=_SIZE,
        rows=rows,
        columns=columns,
        known_classes=len(known),
        unknown_classes=unknown_classes,
        roc=_roc_chart(evaluation) if all(novelties(answers)) else None,
        by_snr=_snr_chart(figures, evaluation.snr_is_stated),
    )


@dataclass
class _Class:
    """The counts of one true label's answers."""

    label: str
    count: int = 0
    right: int = 0
    """Named if it is known, and rejected if it is not."""
    missed: int = 0
    nearest: Counter[str] = field(default_factory=Counter)
    named: Counter[str] = field(default_factory=Counter)


def _classes(answers: Iterable[Answer]) -> list[_Class]:
    """Return the counts for each true label, the one with the most errors first."""
    grouped: defaultdict[str, list[Answer]] = defaultdict(list)
    for answer in answers:
        grouped[answer.truth].append(answer)
    classes = [
        _Class(
            label,
            count=len(each),
            right=sum(a.nearest is not None and a.label == (label if a.known else None) for a in each),
            missed=sum(a.nearest is None for a in each),
            nearest=Counter(a.nearest for a in each if a.nearest),
            named=Counter(a.label for a in each if a.label),
        )
        for label, each in grouped.items()
    ]
    return sorted(classes, key=lambda each: (each.right - each.count, each.label))


def _roc_chart(evaluation: Evaluation) -> str:
    with plotting(_SIZE, _FRAME) as axes:
        for rank, (evidence, answers) in enumerate(evaluation.answers.items()):
            known_rejected = fmean(
                a.label is None or (a.snr_is_stated and a.label == NOISE != a.truth)
                for a in answers
                if a.known and not a.quiet
            )
            unknown_rejected = fmean(a.label is None and a.nearest is not None for a in answers if not a.known)
            axes.plot(*roc(*novelties(answers)), gid=f"roc-{evidence}", **_line_style(evidence, rank))
            axes.plot(known_rejected, unknown_rejected, "o", **_line_style(evidence, rank))
        axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Known rejected", ylabel="Unknown rejected", axisbelow=True)
        axes.grid(axis="y", clip_on=False)
        return to_svg(axes)


def _snr_chart(figures: dict[str, Figures], stated: bool) -> str | None:
    if not (bands := next(iter(figures.values())).accuracy_by_snr):
        return None
    with plotting(_SIZE, _FRAME) as axes:
        for rank, (evidence, each) in enumerate(figures.items()):
            snr_db = [b.low_db if stated else (b.low_db + b.high_db) / 2 for b in each.accuracy_by_snr]
            accuracy = [band.accuracy for band in each.accuracy_by_snr]
            axes.plot(snr_db, accuracy, "o-", gid=f"snr-{evidence}", **_line_style(evidence, rank))
        axes.set(xlim=(bands[0].low_db, bands[-1].high_db), ylim=(0, 1), ylabel="Accuracy", axisbelow=True)
        axes.set_xlabel("The set's own SNR (dB)" if stated else "Measured SNR (dB)")
        axes.grid(axis="y", clip_on=False)
        return to_svg(axes)


def _line_style(evidence: str, rank: int) -> dict[str, Any]:
    """Return a curve's style. A later one is wider and lies lower, so that it shows as a rim where curves coincide."""
    sizes = {"linewidth": 2 + 1.5 * rank, "markersize": 9 + 3 * rank, "zorder": 5 - rank}
    return {"color": _COLOURS[evidence], "markeredgecolor": "white", "clip_on": False, **sizes}
