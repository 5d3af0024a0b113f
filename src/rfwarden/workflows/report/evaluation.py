"""The report of an evaluation."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from rfwarden.datasets.noisy_drone import NOISE
from rfwarden.model.gallery import Evidence
from rfwarden.model.model import Manifest
from rfwarden.workflows.evaluation import Answer, Evaluation, Figures, novelties, roc
from rfwarden.workflows.report.page import Axis, write_page

MOST_CLASSES = 24
_ACROSS, _UP = (56, 500), (308, 8)

Point = tuple[float, float]


def write_evaluation_report(evaluation: Evaluation, manifest: Manifest, out: Path, subject: str = "") -> None:
    """`manifest` is the evaluated model's, and `subject` names the data in the page's heading."""
    figures = evaluation.figures
    answers = next(iter(evaluation.answers.values()))
    known = _classes(answer for answer in answers if answer.known)
    strangers = _classes(answer for answer in answers if not answer.known)
    rows = sorted(known[:MOST_CLASSES], key=lambda each: each.label)
    columns = [each.label for each in rows]
    taken_for = sum((each.nearest for each in rows), Counter[str]())
    columns += [label for label, _ in taken_for.most_common() if label not in columns][: MOST_CLASSES - len(rows)]
    write_page(
        out,
        "evaluation.html",
        subject=subject,
        manifest=manifest,
        evaluation=evaluation,
        figures=figures,
        rows=rows,
        columns=columns,
        known_classes=len(known),
        strangers=strangers,
        roc=_roc_chart(evaluation) if all(novelties(answers)) else None,
        by_snr=_snr_chart(figures, evaluation.snr_is_stated),
    )


@dataclass
class _Class:
    label: str
    count: int = 0
    right: int = 0
    """Named if it is known, and rejected if it is not."""
    missed: int = 0
    nearest: Counter[str] = field(default_factory=Counter)
    named: Counter[str] = field(default_factory=Counter)


def _classes(answers: Iterable[Answer]) -> list[_Class]:
    """The one with the most errors first."""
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


@dataclass(frozen=True)
class _Chart:
    across: Axis
    up: Axis
    lines: dict[Evidence, list[Point]] = field(default_factory=dict)
    dots: dict[Evidence, list[Point]] = field(default_factory=dict)

    def plot(self, evidence: Evidence, line: Iterable[Point], dots: Sequence[Point]) -> None:
        # Whole pixels bound the size of a curve, however many answers it has.
        pixels = ((round(self.across.place(x)), round(self.up.place(y))) for x, y in line)
        self.lines[evidence] = list(dict.fromkeys(pixels))
        self.dots[evidence] = [(self.across.place(x), self.up.place(y)) for x, y in dots]


def _roc_chart(evaluation: Evaluation) -> _Chart:
    chart = _Chart(Axis("Known rejected", 0, 1, *_ACROSS), Axis("Unknown rejected", 0, 1, *_UP))
    for evidence, answers in evaluation.answers.items():
        across = fmean(
            a.label is None or (a.snr_is_stated and a.label == NOISE != a.truth)
            for a in answers
            if a.known and not a.quiet
        )
        up = fmean(answer.label is None and answer.nearest is not None for answer in answers if not answer.known)
        chart.plot(evidence, zip(*roc(*novelties(answers)), strict=True), [(across, up)])
    return chart


def _snr_chart(figures: dict[Evidence, Figures], stated: bool) -> _Chart | None:
    if not (bands := next(iter(figures.values())).accuracy_by_snr):
        return None
    title = "The set's own SNR (dB)" if stated else "Measured SNR (dB)"
    chart = _Chart(Axis(title, bands[0].low_db, bands[-1].high_db, *_ACROSS), Axis("Accuracy", 0, 1, *_UP))
    for evidence, each in figures.items():
        points = [(b.low_db if stated else (b.low_db + b.high_db) / 2, b.accuracy) for b in each.accuracy_by_snr]
        chart.plot(evidence, points, points)
    return chart
