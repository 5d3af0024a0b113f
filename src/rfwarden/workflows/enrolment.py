"""Few-shot enrolment: adding a class to a model from a few recordings or a live track, without training.

The class becomes a new prototype in the gallery, fitted to the features of its bursts and of augmented copies. It is
accepted only if it names its own bursts, and takes neither another class's bursts nor, if harmless, a drone link's.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind, clean_label
from rfwarden.core.paths import Paths, as_paths
from rfwarden.core.progress import Progress, silent
from rfwarden.datasets.extraction import extract
from rfwarden.datasets.labelled import MARKER, Labelled, Region, annotated_regions
from rfwarden.dsp.features.augment import augment
from rfwarden.dsp.features.downconversion import Subband, down_convert, to_baseband
from rfwarden.dsp.features.front_end import BurstFrontEnd, Example
from rfwarden.model.calibration import Enrolled
from rfwarden.model.gallery import Features, Gallery
from rfwarden.model.model import Model
from rfwarden.model.profiles import Profile
from rfwarden.model.recogniser import Recogniser, bundled_recogniser, live_recogniser
from rfwarden.recordings import Overrides, Recording, open_recordings, require_recordings
from rfwarden.recordings.clips import is_clip_burst
from rfwarden.recordings.precedence import NO_OVERRIDES
from rfwarden.scan.inference import member_features
from rfwarden.scan.pipeline import Stream
from rfwarden.simulate import LINKS, single_burst
from rfwarden.simulate.scene import draw_packet
from rfwarden.workflows.profiles import learned_modes

_EXAMPLES = 256  # with augmented copies
_LEAST_ANCHOR_SHARE = 0.1  # of the commonest anchor's examples, for another anchor to get a prototype
_LEAST_NAMED = 0.5  # of its own bursts; a track takes a label at 0.35
_MOST_TAKEN = 0.3  # of another emitter's bursts, for the same reason
_LINK_DEVICES = 40  # simulated, to see what a harmless class takes of a drone link
_MOST_SILENCED = 0.65  # of a drone link's bursts; the rest make a track of their own, which still alerts
FEWEST_BURSTS = 3  # of a live track; fewer may be strays of any emitter
_MOST_RECORDINGS = 12  # of a label. A sample is enough, as a label that is missed stays unstated and still alerts.
_BATCH = 64  # examples in memory at once


@dataclass(frozen=True)
class Enrolment:
    """A new class or variant, with the examples that its prototype is fitted to."""

    facts: Enrolled
    examples: Sequence[Example]


@dataclass(frozen=True)
class TrackBursts:
    """The recent bursts of a live track, and of the other tracks by their numbers."""

    track: int
    own: Sequence[Subband]
    others: Mapping[int, Sequence[Subband]]


class KindChangeError(InputError):
    """An enrolment would change the kind of an existing label, and that was not confirmed."""


def enroll(
    model: Model,
    label: str,
    paths: Paths,
    overrides: Overrides = NO_OVERRIDES,
    progress: Progress = silent,
    kind: Kind | None = None,
    notify: Callable[[str], None] = lambda _: None,
    change_kind: bool = False,
) -> Model:
    """Return a model that also knows the emitter in these recordings. An existing label gains another variant.

    In a recording with SigMF annotations of this label, only those count. Without `kind`, an existing label keeps its
    kind, and a new one is a drone if this model or the bundled one calls the bursts a drone link, or else unstated.
    Another kind for an existing label needs `change_kind`. `notify` is told if the model has another name for the
    emitter. `InputError` is raised if the class would miss its own bursts or take those of another class, or if a
    drone link would join a harmless label without `kind`.
    """
    enrolment = prepare_enrolment(model, label, as_paths(paths), overrides, progress, kind, notify, change_kind)
    return with_enrolment(model, enrolment)


def prepare_enrolment(
    model: Model,
    label: str,
    paths: Sequence[Path],
    overrides: Overrides,
    progress: Progress = silent,
    kind: Kind | None = None,
    notify: Callable[[str], None] = lambda _: None,
    change_kind: bool = False,
) -> Enrolment:
    """Return the checked enrolment that `enroll` applies."""
    model.manifest.require_bursts("--model")  # without their statistics, nothing shows which classes a new one takes
    label, subject = clean_label(label, "LABEL"), ", ".join(map(str, paths))
    stated, kind = kind, _confirmed_kind(model, label, kind, change_kind)
    files = [file for given in paths for file in require_recordings(given, overrides).recordings]
    items = [_labelled(recording, label) for recording in open_recordings(files, overrides)]

    def examples_for(model: Model, count: int) -> list[Example]:
        manifest, each, rng = model.manifest, -(-count // len(items)), np.random.default_rng(0)
        found = extract(items, manifest.front_end, each, rng, progress, interferers=manifest.interferers)
        return [example for _, _, example in found]

    if not (plain := examples_for(model, 1)):
        raise InputError(subject, "no burst was found", "Check the rate and the format with `rfwarden info`")
    former_label = _majority_label(_labels(Recogniser(model), plain))
    if kind is None or (kind is Kind.HARMLESS and stated is None):
        bundled = bundled_recogniser()
        same_examples = bundled.model.manifest.front_end == model.manifest.front_end
        called = _labels(bundled, plain if same_examples else examples_for(bundled.model, 1))
        is_link = sum(each in bundled.model.manifest.drones for each in called) > len(called) / 2
        is_drone = is_link or former_label in model.manifest.drones
        if is_drone and kind is Kind.HARMLESS:
            cause = f"looks like a drone link, which would be silent as {label}, a harmless label"
            raise InputError(subject, cause, "Use another label, or add --harmless if it is no threat")
        kind = kind or (Kind.DRONE if is_drone else Kind.UNSTATED)
    enrolment = _enrolment(label, kind, examples_for(model, _EXAMPLES))
    extended = with_enrolment(model, enrolment)
    _check_other_classes(model, extended, label, subject)
    _check_own_bursts(_labels(Recogniser(extended), plain), label, subject)
    if kind is Kind.HARMLESS:
        _check_drone_links(model, extended, plain, label, subject)
    if former_label not in (None, label):
        notify(f"The model called these bursts {former_label}. Any emitter that is just like them is now {label}.")
    if model.manifest.epsilon is not None:
        notify("An enrolment holds exact facts about its recordings, so the model is no longer private.")
    modes = learned_modes(Recogniser(extended), label, items)
    return replace(enrolment, facts=enrolment.facts.model_copy(update={"modes": modes}))


def prepare_track_enrolment(
    model: Model, label: str, bursts: TrackBursts, kind: Kind, change_kind: bool = False
) -> Enrolment:
    """Return the checked enrolment of a live track. It is refused if another track would get the label too."""
    label, subject = clean_label(label, "LABEL"), f"track {bursts.track}"
    _confirmed_kind(model, label, kind, change_kind)
    if len(bursts.own) < FEWEST_BURSTS:
        raise InputError(subject, "has ended, or has too few clear bursts to learn from", "Try when it sends again")
    front_end, rng = model.manifest.front_end, np.random.default_rng(0)
    assert isinstance(front_end, BurstFrontEnd)
    copies = (augment(bursts.own[index % len(bursts.own)], rng) for index in range(len(bursts.own), _EXAMPLES))
    enrolment = _enrolment(label, kind, [front_end.example(to_baseband(each)) for each in (*bursts.own, *copies)])
    extended = with_enrolment(model, enrolment)
    _check_other_classes(model, extended, label, subject)
    before, after = live_recogniser(model), live_recogniser(extended)
    _check_own_bursts(_live_labels(after, bursts.own), label, subject)
    if kind is Kind.HARMLESS:
        _check_drone_links(model, extended, enrolment.examples[: len(bursts.own)], label, subject)
    for number, subbands in bursts.others.items():
        if len(subbands) < FEWEST_BURSTS:
            continue
        had, has = (_share(_live_labels(each, subbands), label) > _MOST_TAKEN for each in (before, after))
        if has and not had:
            cause = f"is so like track {number} that both would be called {label}"
            raise InputError(subject, cause, "Nothing was changed. If they are one kind of device, `enroll` a clip")
    return enrolment


def with_enrolment(model: Model, enrolment: Enrolment) -> Model:
    """Return the model with the enrolment's class, unchecked. The label takes the enrolment's kind."""
    manifest, label = model.manifest, enrolment.facts.label
    changes = {
        "labels": (labels := tuple(dict.fromkeys((*manifest.labels, label)))),
        "data": f"{manifest.data}; {label} enrolled",
        "epsilon": None,
        "enrolments": (*manifest.enrolments, enrolment.facts),
    }
    gallery = _extended_gallery(model, labels.index(label), Recogniser(model).features(enrolment.examples))
    manifest = manifest.model_copy(update=changes).with_kinds({label: enrolment.facts.kind})
    extended, modes = replace(model, manifest=manifest, gallery=gallery), enrolment.facts.modes
    if label in model.manifest.profiles:
        profile = model.manifest.profiles[label].with_variant(modes, enrolment.facts.kind is Kind.HARMLESS)
        return extended.with_profiles({label: profile})
    is_new = label not in model.manifest.labels  # any other label without a profile may still be anywhere
    return extended.with_profiles({label: Profile(modes=modes)}) if modes and is_new else extended


def judged_kinds(items: Sequence[Labelled], labels: Collection[str], progress: Progress = silent) -> dict[str, Kind]:
    """Return `Kind.DRONE` for each of `labels` most of whose bursts the bundled model calls a drone link.

    No label is judged harmless: only a user can silence one. The result is an exact function of the recordings, so
    it must not leave a sensor that has a privacy budget.
    """
    chosen: set[int] = set()
    for label in labels:
        own = [index for index, item in enumerate(items) if label in item.labels]
        chosen.update(own[:: -(-len(own) // _MOST_RECORDINGS) or 1])
    if not chosen:
        return {}
    recogniser, margins = bundled_recogniser(), Counter[str]()
    bundled = recogniser.model
    examples = extract(
        [items[index] for index in sorted(chosen)],
        bundled.manifest.front_end,
        1,
        np.random.default_rng(0),
        lambda stage, done, total: progress(f"{stage} to check for drones", done, total),
    )
    while batch := list(islice(examples, _BATCH)):
        verdicts = recogniser.verdicts(recogniser.features([example for _, _, example in batch]))
        for (_, label, _), verdict in zip(batch, verdicts, strict=True):
            margins[label] += 1 if verdict.label in bundled.manifest.drones else -1
    return {label: Kind.DRONE for label in labels if margins[label] > 0}


def _labelled(recording: Recording, label: str) -> Labelled:
    regions = emitter_regions(recording, label)
    return Labelled(recording, regions) if regions else Labelled.whole(recording, label)


def emitter_regions(recording: Recording, label: str) -> tuple[Region, ...]:
    """Return the label's annotations, the boxes of an alert's clip, and the bursts that `group` marked."""
    # A clip also holds its track's neighbours, which may be louder.
    notes = tuple(
        replace(note, label=label, generator=None)
        if note.generator == MARKER or is_clip_burst(note.generator, note.comment)
        else note
        for note in recording.annotations
    )
    return tuple(each for each in annotated_regions(replace(recording, annotations=notes)) if each.label == label)


def _extended_gallery(model: Model, label: int, features: Features) -> Gallery:
    """Return the model's gallery with prototypes for these features, under the label of this index."""
    if not model.manifest.architecture.direct_inputs:
        return model.gallery.with_prototype(label, features)
    # In a private model the head decides, and an anchor between the others would draw their bursts. So the new class
    # shares the anchor of each class that the head takes it for, and distances settle the tie.
    gallery = model.gallery
    taken_for = np.linalg.norm(features.logits[:, None] - gallery.anchors, axis=2).argmin(axis=1)
    counts = np.bincount(taken_for)
    for index in np.flatnonzero(counts >= _LEAST_ANCHOR_SHARE * counts.max()):
        gallery = gallery.with_prototype(
            label, features.take(np.flatnonzero(taken_for == index)), gallery.anchors[index]
        )
    return gallery


def _enrolment(label: str, kind: Kind, examples: Sequence[Example]) -> Enrolment:
    """Return an enrolment whose id is a hash of its contents, so that a repeated one is recognised."""
    name = hashlib.sha256(f"{kind} {label}".encode() + np.stack([each.image for each in examples]).tobytes())
    return Enrolment(Enrolled(id=name.hexdigest()[:32], label=label, kind=kind), examples)


def _confirmed_kind(model: Model, label: str, kind: Kind | None, change_kind: bool) -> Kind | None:
    """Return the kind that was asked for, or else the one that the label has in `watch`, if any."""
    known = live_recogniser(model)
    if label not in known.labels:
        return kind
    present = known.kind(label)
    if kind not in (None, present) and not change_kind:
        cause = f"is marked {present}, and this would mark every {label} emitter {kind}"
        raise KindChangeError(label, cause, "Use another label, or change the kind first with `rfwarden model mark`")
    return kind or present


def _check_own_bursts(labels: Sequence[str | None], label: str, subject: str) -> None:
    """Refuse a class that names too few of its own bursts. `labels` are the verdicts on them."""
    if _share(labels, label) >= _LEAST_NAMED:
        return
    cause = f"only {labels.count(label)} of its {len(labels)} bursts would be called {label}"
    if former_label := _majority_label(labels):
        raise InputError(
            subject, f"{cause}, as the model cannot tell them from {former_label}", f"Keep the label {former_label}"
        )
    raise InputError(subject, cause, "Use stronger bursts of one emitter alone, or `train` a model on it")


def _check_other_classes(model: Model, extended: Model, label: str, subject: str) -> None:
    """Refuse a class that takes another's bursts. A model holds no bursts, so its prototypes are sampled."""
    before, after, rng = Recogniser(model), Recogniser(extended), np.random.default_rng(0)
    for row, index in enumerate(model.gallery.prototype_labels):
        if (other := model.manifest.labels[index]) != label:
            probes = model.gallery.draw(row, rng)
            verdicts = after.verdicts(probes)
            if all(each.nearest != label for each in verdicts):  # as for nearly all rows, which halves the work
                continue
            pairs = zip(before.verdicts(probes), verdicts, strict=True)
            if _share([new.nearest for old, new in pairs if old.nearest == other], label) > _MOST_TAKEN:
                cause = f"is so like {other} that emitters of that class would be called {label}"
                remedy = f"If it is one, use that label, or `rfwarden model rename` it. A policy can allow {other}"
                raise InputError(subject, cause, remedy)


def _check_drone_links(model: Model, extended: Model, plain: Sequence[Example], label: str, subject: str) -> None:
    """Refuse a harmless class that silences the bundled drone link nearest to it, at the strength of its own bursts.

    Simulated devices stand for the link, as a row's statistics are too coarse to show what a lookalike takes.
    """
    bundled = bundled_recogniser()
    if not isinstance(model.manifest.front_end, BurstFrontEnd):
        return
    judge = bundled if model.manifest.front_end == bundled.model.manifest.front_end else Recogniser(model)
    links = Counter(each for each in _labels(judge, plain) if each in bundled.model.manifest.drones)
    before, after, rng = live_recogniser(model), live_recogniser(extended), np.random.default_rng(0)
    for link, _ in links.most_common(1):
        assert link
        if link == label or before.kind(link) is Kind.HARMLESS:  # the user has marked it so
            return
        subbands = _simulated_bursts(link, float(np.median([each.snr_db for each in plain])), rng)
        taken = _share(_live_labels(after, subbands), label) - _share(_live_labels(before, subbands), label)
        if taken > _MOST_SILENCED:
            cause = f"is so like {link} that {taken:.0%} of that drone link's bursts would be called {label}"
            raise InputError(subject, cause, f"Enrol it as a drone, or allow {link} in a policy")


def _simulated_bursts(link: str, snr_db: float, rng: np.random.Generator) -> list[Subband]:
    """Return one burst each of several devices of a link, within 5 dB of `snr_db`."""
    subbands = []
    for _ in range(_LINK_DEVICES):
        emitter = LINKS[link].draw(rng)
        rate_hz = max(2e6, 2.5 * draw_packet(emitter, rng).bandwidth_hz)
        samples, _ = single_burst(emitter, rng, rate_hz, snr_db + rng.uniform(-5, 5), longest_s=6e-3, margin_s=2e-3)
        if segments := [each for detected in Stream([samples], rate_hz).segments() for each in detected]:
            subbands.append(down_convert(max(segments, key=lambda each: each.burst.energy)))
    return subbands


def _labels(recogniser: Recogniser, examples: Sequence[Example]) -> list[str | None]:
    return [verdict.label for verdict in recogniser.verdicts(recogniser.features(examples))]


def _live_labels(recogniser: Recogniser, subbands: Sequence[Subband]) -> list[str | None]:
    """Return the labels that `watch` would give, which also consults the bundled model."""
    if not subbands:
        return []
    features = member_features([to_baseband(each) for each in subbands], recogniser)
    return [verdict.label for verdict in recogniser.joint_verdicts(features)]


def _share(labels: Sequence[str | None], label: str | None) -> float:
    return labels.count(label) / max(len(labels), 1)


def _majority_label(labels: Sequence[str | None]) -> str | None:
    """Return the label of more than half of the bursts, if there is one."""
    label, count = Counter(labels).most_common(1)[0]
    return label if count > len(labels) / 2 else None
