"""Open-set evaluation of a model on labelled recordings: accuracy, rejection, the ROC and its area.

`evaluate` reads the recordings, `score` turns each into an `Answer`, and `figures` turns answers into metrics.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from rfwarden.core.arrays import Floats
from rfwarden.core.errors import InputError
from rfwarden.core.labels import UNKNOWN
from rfwarden.core.paths import StrPath, optional_path
from rfwarden.core.progress import Progress, silent
from rfwarden.datasets.labelled import Labelled, read_labelled
from rfwarden.datasets.noisy_drone import NOISE, Window
from rfwarden.datasets.radioml import Frame
from rfwarden.datasets.splits import identified, refuse_shared, refuse_trained, refuse_two_labels, trained_on
from rfwarden.dsp.bursts import Burst
from rfwarden.dsp.features.front_end import WindowFrontEnd
from rfwarden.model.gallery import Evidence
from rfwarden.model.model import Manifest, Model
from rfwarden.model.network import without_features
from rfwarden.model.recogniser import Recogniser, Verdict
from rfwarden.recordings import Overrides, Recording
from rfwarden.recordings.precedence import NO_OVERRIDES
from rfwarden.scan.inference import FeatureBatch, extract_features
from rfwarden.scan.pipeline import checked_stream, checking_levels, feature_batches

IMAGES = "images"
"""The evidence of a network whose side inputs are withheld. It is judged by the threshold of the whole network."""
_SNR_STEP_DB = 5
_STATED_STEP_DB = 2  # that of Noisy Drone RF and of RadioML


@dataclass(frozen=True)
class Answer:
    """A model's prediction for one labelled recording, or one annotation."""

    truth: str
    known: bool
    """Whether the model should name it."""
    label: str | None
    nearest: str | None
    """None if no burst was found."""
    novelty: float | None
    snr_db: float | None
    snr_is_stated: bool = False
    """Whether the SNR is a research set's own, and not a measured one."""
    quiet: bool = False
    """Whether the right answer is that there is no drone. It then has no novelty to rank."""


@dataclass(frozen=True)
class SnrBand:
    """The known recordings whose SNR is at least `low_db` and below `high_db`."""

    low_db: int
    high_db: int
    count: int
    accuracy: float
    known_named: float
    balanced_accuracy: float
    """Over the labels that the band has."""


@dataclass(frozen=True)
class Figures:
    """Open-set metrics. Each is None without data for it, and a recording with no burst counts against each."""

    accuracy: float | None
    """Known recordings whose nearest class is right."""
    balanced_accuracy: float | None
    known_named: float | None
    """Known recordings that are not rejected, and have the right label."""
    unknown_rejected: float | None
    auroc: float | None
    confusion: dict[str, dict[str, int]]
    """True label, then nearest class, then count. A recording with no burst is in no column."""
    accuracy_by_snr: list[SnrBand] = field(default_factory=list)
    missed: int = 0
    """Known recordings with no burst. They have no SNR, and so are in no band."""


def figures(answers: Sequence[Answer]) -> Figures:
    """Return the metrics of these answers.

    >>> named, rejected = Answer("wifi", True, "wifi", "wifi", 0.4, 20), Answer("lora", False, None, "wifi", 2.5, 20)
    >>> result = figures([named, rejected])
    >>> result.known_named, result.unknown_rejected, result.auroc
    (1.0, 1.0, 1.0)
    """
    known = [answer for answer in answers if answer.known]
    unknown = [answer for answer in answers if not answer.known]
    labels = sorted({answer.truth for answer in known})
    by_label = {label: [answer for answer in known if answer.truth == label] for label in labels}
    return Figures(
        accuracy=_mean([answer.nearest == answer.truth for answer in known]),
        balanced_accuracy=_balanced(known) if known else None,
        known_named=_mean([answer.label == answer.truth for answer in known]),
        unknown_rejected=_mean([answer.nearest is not None and answer.label is None for answer in unknown]),
        auroc=auroc(*novelties(answers)) if all(novelties(answers)) else None,
        confusion={label: dict(Counter(a.nearest for a in each if a.nearest)) for label, each in by_label.items()},
        accuracy_by_snr=_accuracy_by_snr(known),
        missed=sum(answer.nearest is None for answer in known),
    )


def _accuracy_by_snr(answers: Sequence[Answer]) -> list[SnrBand]:
    """Return the SNR bands that hold a known answer, the weakest first."""
    bands: defaultdict[int, list[Answer]] = defaultdict(list)
    step_db = _STATED_STEP_DB if any(a.known and a.snr_is_stated for a in answers) else _SNR_STEP_DB
    for answer in answers:
        if answer.known and answer.snr_db is not None:
            bands[math.floor(answer.snr_db / step_db) * step_db].append(answer)
    return [
        SnrBand(
            low_db,
            low_db + step_db,
            len(each),
            accuracy=sum(answer.nearest == answer.truth for answer in each) / len(each),
            known_named=sum(answer.label == answer.truth for answer in each) / len(each),
            balanced_accuracy=_balanced(each),
        )
        for low_db, each in sorted(bands.items())
    ]


def novelties(answers: Sequence[Answer]) -> tuple[list[float], list[float]]:
    """Return the novelties of the known answers and of the unknown ones. A miss gets its side's worst value."""
    return (
        [math.inf if a.novelty is None else a.novelty for a in answers if a.known and not a.quiet],
        [-math.inf if answer.novelty is None else answer.novelty for answer in answers if not answer.known],
    )


def auroc(known: Sequence[float], unknown: Sequence[float]) -> float:
    """Return the area under the ROC: P(unknown > known) + P(unknown = known) / 2, the normalised Mann-Whitney U.

    >>> auroc(known=[0.2, 0.9], unknown=[0.5, 3.0])
    0.75
    """
    ordered = np.sort(known)
    ranks = np.searchsorted(ordered, unknown, "left") + np.searchsorted(ordered, unknown, "right")
    return float(ranks.mean() / (2 * len(ordered)))


def roc(known: Sequence[float], unknown: Sequence[float]) -> tuple[Floats, Floats]:
    """Return the shares of knowns and of unknowns that each threshold rejects, from (0, 0) to (1, 1)."""
    thresholds = np.unique([*known, *unknown])[::-1]

    def rejected(values: Sequence[float]) -> Floats:
        return np.append(0, 1 - np.searchsorted(np.sort(values), thresholds) / len(values))

    return rejected(known), rejected(unknown)


def openness(trained_classes: int, tested_classes: int) -> float:
    """Return 1 - sqrt(2 trained / (trained + tested)): equation 10 of Zhang et al., arXiv 2507.05111."""
    return 1 - math.sqrt(2 * trained_classes / (trained_classes + tested_classes))


def _balanced(answers: Sequence[Answer]) -> float:
    """Return the balanced accuracy, which is the mean of each label's recall."""
    totals, right = Counter(a.truth for a in answers), Counter(a.truth for a in answers if a.nearest == a.truth)
    return sum(right[label] / totals[label] for label in sorted(totals)) / len(totals)


def _mean(values: Sequence[float]) -> float | None:
    return sum(values) / len(values) if values else None


@dataclass(frozen=True)
class Evaluation:
    """The answers under each kind of evidence that the model has, with the one that a scan uses first."""

    answers: dict[str, list[Answer]]
    """By `Evidence`, and by `IMAGES` if the network also takes features."""
    known: int
    """How many recordings, or annotations, of each kind were scored."""
    unknown: int
    openness: float
    unknown_labels: list[str]
    checked: bool = False
    """Whether the recordings were compared with those that the model was trained on."""

    @property
    def snr_is_stated(self) -> bool:
        return any(answer.known and answer.snr_is_stated for answer in next(iter(self.answers.values())))

    @property
    def figures(self) -> dict[str, Figures]:
        return {evidence: figures(answers) for evidence, answers in self.answers.items()}


def evaluate(
    model: Model,
    folder: StrPath,
    unknown: StrPath | None = None,
    overrides: Overrides = NO_OVERRIDES,
    progress: Progress = silent,
    home: StrPath | None = None,
    on_training_data: bool = False,
) -> Evaluation:
    """Score a model on the recordings in `folder`. A recording's answer is the label of most of its bursts' energy.

    Labels in `folder` that the model lacks count as unknown, as does everything in `unknown`. Recordings that `home`
    knows the model was trained on are refused, unless `on_training_data`, which also takes a set's training part.
    """
    labels, folder, unknown = model.manifest.labels, Path(folder), optional_path(unknown)
    items = read_labelled(folder, overrides, UNKNOWN, "train" if on_training_data else "test")
    if not any(label in labels for item in items for label in item.labels):
        remedy = f"Put each recording in a subfolder named for one of {', '.join(labels)}"
        raise InputError(folder, "holds no recording with a label that the model knows", remedy)
    unknown_items = read_labelled(unknown, overrides, UNKNOWN, "test") if unknown else []
    unknown_items = [
        item for item in unknown_items if not (isinstance(item.recording, Window) and NOISE in item.labels)
    ]
    items, unknown_items = identified(items, progress), identified(unknown_items, progress)
    refuse_two_labels(items)
    refuse_shared(unknown_items, items, f"in {folder}")
    seen = None if on_training_data else trained_on(model, optional_path(home))
    refuse_trained(items + unknown_items, seen or ())
    return replace(score(model, items, unknown_items, progress), checked=seen is not None)


def score(
    model: Model, items: Sequence[Labelled], unknown: Sequence[Labelled], progress: Progress = silent
) -> Evaluation:
    """Score a model on opened recordings, without checking them against its training data."""
    labels, answers = model.manifest.labels, defaultdict[str, list[Answer]](list)
    # As a second member, the network without its side inputs shares the first one's front end.
    recogniser = Recogniser(model, Recogniser(images_alone(model)) if model.manifest.architecture.side_inputs else None)
    for done, item in enumerate([*items, *unknown]):
        for evidence, tallies in _tallies(item, recogniser).items():
            for index, region in enumerate(item.regions):
                tally = tallies.get(index, _NO_BURSTS)
                answer = tally.answer(region.label, done < len(items) and region.label in labels)
                if isinstance(item.recording, Window):
                    answer = _of_window(answer, tally, item.recording, model.manifest)
                answers[evidence].append(answer)
        progress("Scanning", done + 1, len(items) + len(unknown))
    first = answers[model.gallery.evidence[0]]
    unknown_labels = sorted({answer.truth for answer in first if not answer.known})
    known = sum(answer.known for answer in first)
    how_open = openness(len(labels), len(labels) + len(unknown_labels))
    return Evaluation(dict(answers), known, len(first) - known, how_open, unknown_labels)


def images_alone(model: Model) -> Model:
    """Return the model with a network that is not given the features."""
    return replace(model, weights=without_features(model.manifest.architecture, model.weights))


@dataclass
class _Tally:
    """One region's vote: its bursts' energy by label and by nearest class, and energy-weighted sums."""

    labels: defaultdict[str | None, float] = field(default_factory=lambda: defaultdict(float))
    nearest: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    novelty: float = 0.0
    snr_db: float = 0.0
    surest: dict[str, Verdict] = field(default_factory=dict)
    """The least novel verdict for each nearest class."""

    def add(self, burst: Burst, verdict: Verdict) -> None:
        self.labels[verdict.label] += burst.energy
        self.nearest[verdict.nearest] += burst.energy
        self.novelty += verdict.novelty * burst.energy
        self.snr_db += burst.snr_db * burst.energy
        if verdict.novelty <= self.surest.get(verdict.nearest, verdict).novelty:
            self.surest[verdict.nearest] = verdict

    def answer(self, truth: str, known: bool) -> Answer:
        if not (energy := sum(self.nearest.values())):
            return Answer(truth, known, None, None, None, None)
        label, nearest = max(self.labels, key=self.labels.__getitem__), max(self.nearest, key=self.nearest.__getitem__)
        return Answer(truth, known, label, nearest, self.novelty / energy, self.snr_db / energy)


_NO_BURSTS = _Tally()


def _of_window(answer: Answer, tally: _Tally, window: Window, manifest: Manifest) -> Answer:
    """Return the answer for a window of a research set.

    Unless the whole window is classified, that is the drone label with the lowest novelty, or else noise.
    """
    answer = replace(answer, snr_db=window.snr_db, snr_is_stated=True)
    is_whole = isinstance(window, Frame) or isinstance(manifest.front_end, WindowFrontEnd)
    if is_whole or not (answer.known or answer.truth == NOISE):
        return answer
    drones = (verdict for label, verdict in tally.surest.items() if label in manifest.drones)
    surest = min(drones, key=lambda verdict: verdict.novelty, default=None)
    label, novelty = (surest.label or NOISE, surest.novelty) if surest else (NOISE, None)
    return replace(answer, known=True, label=label, nearest=label, novelty=novelty, quiet=answer.truth == NOISE)


def _described(recording: Recording, recogniser: Recogniser) -> Iterator[FeatureBatch]:
    """Yield the bursts' features. A research set's windows get no level check: nobody can mend them."""
    if isinstance(recording, Frame) and not isinstance(recogniser.model.manifest.front_end, WindowFrontEnd):
        yield extract_features([recording.as_burst()], recogniser)
        return
    with checking_levels(recording) as meter:
        on_block = None if isinstance(recording, Window) else meter.add
        yield from feature_batches(checked_stream(recording, recogniser.model.manifest.front_end, on_block), recogniser)


def _tallies(item: Labelled, recogniser: Recogniser) -> dict[str, defaultdict[int, _Tally]]:
    """Return, for each kind of evidence, the tally of each region that holds a burst, by the region's index."""
    front_end = recogniser.model.manifest.front_end
    sources: dict[str, tuple[Evidence, int]] = {each: (each, 0) for each in recogniser.model.gallery.evidence}
    if recogniser.fallback:
        sources[IMAGES] = Evidence.NETWORK, 1
    tallies = {name: defaultdict[int, _Tally](_Tally) for name in sources}
    for batch in _described(item.recording, recogniser):
        bursts = batch.bursts
        if isinstance(front_end, WindowFrontEnd):  # a window fills the band, so it counts for every region in it
            regions = [item.index.overlapping(burst)[0].tolist() for burst in bursts]
        else:
            regions = [[i for i in [item.region_of(burst)] if i is not None] for burst in bursts]
        for name, (evidence, member) in sources.items():
            verdicts = recogniser.verdicts(batch.member_features[member], evidence)
            for burst, verdict, indices in zip(bursts, verdicts, regions, strict=True):
                for index in indices:
                    tallies[name][index].add(burst, verdict)
    return tallies
