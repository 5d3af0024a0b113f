"""Scoring a model on labelled recordings."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from rfwarden.core.burst import Burst
from rfwarden.core.errors import InputError
from rfwarden.core.labels import UNKNOWN
from rfwarden.core.progress import Progress, silent
from rfwarden.datasets.labelled import Labelled, read_labelled
from rfwarden.dsp.front_end import WindowFrontEnd
from rfwarden.model.gallery import Evidence
from rfwarden.model.model import Model
from rfwarden.model.recogniser import Recogniser, Verdict
from rfwarden.recordings import Overrides
from rfwarden.scan.pipeline import checked_stream, described
from rfwarden.workflows.metrics import Answer, Figures, figures, openness


@dataclass(frozen=True)
class Evaluation:
    answers: dict[Evidence, list[Answer]]
    known: int
    """How many recordings, or annotations, of each kind were scored."""
    unknown: int
    openness: float
    unknown_labels: list[str]

    @property
    def figures(self) -> dict[Evidence, Figures]:
        return {evidence: figures(answers) for evidence, answers in self.answers.items()}


def evaluate(
    model: Model, folder: Path, unknown: Path | None, overrides: Overrides, progress: Progress = silent
) -> Evaluation:
    """A recording's answer is the one that holds most of its bursts' energy.

    Labels in `folder` that the model lacks count as unknown, as does everything in `unknown`.
    """
    labels = model.manifest.labels
    items = [(item, True) for item in read_labelled(folder, overrides, UNKNOWN)]
    if not any(label in labels for item, _ in items for label in item.labels):
        remedy = f"Put each recording in a subfolder named for one of {', '.join(labels)}"
        raise InputError(folder, "holds no recording with a label that the model knows", remedy)
    if unknown:
        items += [(item, False) for item in read_labelled(unknown, overrides, UNKNOWN)]
    recogniser = Recogniser(model)
    answers: dict[Evidence, list[Answer]] = {evidence: [] for evidence in model.gallery.evidence}
    for done, (item, may_be_known) in enumerate(items):
        for evidence, tallies in _tallies(item, recogniser).items():
            for region, tally in zip(item.regions, tallies, strict=True):
                answers[evidence].append(tally.answer(region.label, may_be_known and region.label in labels))
        progress("Scanning", done + 1, len(items))
    first = answers[model.gallery.evidence[0]]
    strangers = sorted({answer.truth for answer in first if not answer.known})
    known = sum(answer.known for answer in first)
    return Evaluation(
        answers, known, len(first) - known, openness(len(labels), len(labels) + len(strangers)), strangers
    )


@dataclass
class _Tally:
    """Energy by label and by nearest class, and energy-weighted sums."""

    labels: defaultdict[str | None, float] = field(default_factory=lambda: defaultdict(float))
    nearest: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    novelty: float = 0.0
    snr_db: float = 0.0

    def add(self, burst: Burst, verdict: Verdict) -> None:
        self.labels[verdict.label] += burst.energy
        self.nearest[verdict.nearest] += burst.energy
        self.novelty += verdict.novelty * burst.energy
        self.snr_db += burst.snr_db * burst.energy

    def answer(self, truth: str, known: bool) -> Answer:
        if not (energy := sum(self.nearest.values())):
            return Answer(truth, known, None, None, None, None)
        label, nearest = max(self.labels, key=self.labels.__getitem__), max(self.nearest, key=self.nearest.__getitem__)
        return Answer(truth, known, label, nearest, self.novelty / energy, self.snr_db / energy)


def _tallies(item: Labelled, recogniser: Recogniser) -> dict[Evidence, list[_Tally]]:
    front_end = recogniser.model.manifest.front_end
    tallies = {evidence: [_Tally() for _ in item.regions] for evidence in recogniser.model.gallery.evidence}
    for batch in described(checked_stream(item.recording, front_end), recogniser):
        bursts, features = batch.bursts, batch.features
        if isinstance(front_end, WindowFrontEnd):  # a window fills the band, and so speaks for all that it touches
            regions = [[i for i, region in enumerate(item.regions) if burst.overlap(region.box)] for burst in bursts]
        else:
            regions = [[i for i in [item.region_of(burst)] if i is not None] for burst in bursts]
        for evidence, each in tallies.items():
            for burst, verdict, indices in zip(bursts, recogniser.verdicts(features, evidence), regions, strict=True):
                for index in indices:
                    each[index].add(burst, verdict)
    return tallies
