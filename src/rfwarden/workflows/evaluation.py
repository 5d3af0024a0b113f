"""Open-set evaluation of a model on labelled recordings.

`evaluate` reads the recordings, and `score` turns each into an `Answer`, from which `workflows.metrics` gives figures.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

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
from rfwarden.model.gallery import Evidence, Features
from rfwarden.model.model import Manifest, Model
from rfwarden.model.recogniser import Recogniser, Verdict
from rfwarden.recordings import Overrides, Recording
from rfwarden.recordings.precedence import NO_OVERRIDES
from rfwarden.scan.inference import FeatureBatch, extract_features
from rfwarden.scan.pipeline import checked_stream, checking_levels, feature_batches
from rfwarden.workflows.metrics import Answer, Figures, figures, openness

IMAGES = "images"
"""The evidence of a network whose side inputs are withheld. It is judged by the threshold of the whole network."""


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
    recogniser = Recogniser(model)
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
    model = recogniser.model
    front_end = model.manifest.front_end
    names = [*model.gallery.evidence, *[IMAGES] * bool(model.manifest.architecture.side_inputs)]
    tallies = {name: defaultdict[int, _Tally](_Tally) for name in names}
    for batch in _described(item.recording, recogniser):
        bursts = batch.bursts
        if isinstance(front_end, WindowFrontEnd):  # a window fills the band, so it counts for every region in it
            regions = [item.index.overlapping(burst)[0].tolist() for burst in bursts]
        else:
            regions = [[i for i in [item.region_of(burst)] if i is not None] for burst in bursts]
        for name in names:
            for burst, verdict, indices in zip(
                bursts, _verdicts(recogniser, batch.features, name), regions, strict=True
            ):
                for index in indices:
                    tallies[name][index].add(burst, verdict)
    return tallies


def _verdicts(recogniser: Recogniser, features: Features, evidence: str) -> list[Verdict]:
    if evidence != IMAGES:
        return recogniser.verdicts(features, Evidence(evidence))
    assert features.image_logits is not None
    return recogniser.verdicts(replace(features, logits=features.image_logits), Evidence.NETWORK)
