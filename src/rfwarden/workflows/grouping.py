"""Sorting the emitters of unlabelled recordings into kinds, each in a folder that `train` and `enroll` can read.

Each recording's bursts are clustered into emitters, and then the emitters of all recordings into groups. Both steps
use `datasets.clustering`, and neither needs a model.
"""

import itertools
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rfwarden.core.arrays import Floats
from rfwarden.core.atomic import make_folder
from rfwarden.core.errors import InputError
from rfwarden.core.paths import Paths, StrPath, as_paths
from rfwarden.core.progress import Progress, silent
from rfwarden.core.text import format_hertz, format_hertz_range, format_seconds
from rfwarden.datasets.clustering import THRESHOLD, cluster, fit, kinds_by_energy, to_points
from rfwarden.datasets.extraction import sample_bursts
from rfwarden.datasets.labelled import MARKER, Labelled
from rfwarden.dsp.bursts import Burst
from rfwarden.recordings import Overrides, Recording, open_recording, require_recordings
from rfwarden.recordings.precedence import NO_OVERRIDES
from rfwarden.recordings.storage import unpacked_name
from rfwarden.scan.pipeline import Stream
from rfwarden.workflows.enrolment import emitter_regions
from rfwarden.workflows.group_folders import files_of, linked_from, place

# Another kind of burst in the same channel, such as a preamble, is the same emitter's if this near in time and level.
_PAUSE_S, _LEVEL_RATIO = 0.04, 8.0
# It is a second emitter, and not clutter, if it is this clear, this strong beside the first, and longer than a click.
_CLEAR_DB, _FAINTEST, _CLICK_SAMPLES = 10.0, 1e-3, 1024
_EDGE_SHARE = 0.44  # of the rate; a hop that lies beyond is cut by the receiver's filter
# A kind that is never a recording's main emitter gets a folder with this many bursts, or this share of a main one's
# energy.
_FEWEST_BURSTS, _RIVAL_SHARE = 4, 0.1


@dataclass(frozen=True)
class Member:
    """One emitter in one recording."""

    recording: Recording
    bursts: tuple[Burst, ...]
    """The strongest of its main kind is first. Their times count the stored samples."""
    features: Floats
    """Those of the first burst."""
    doubtful: bool
    """Whether it is far from the rest of its group, or almost as near to another."""

    @property
    def frequency_hz(self) -> float | None:
        """The first burst's, or None if the recording states no centre."""
        center_hz = self.recording.center_at(round(self.bursts[0].start_s * self.recording.sample_rate_hz))
        return None if center_hz is None else center_hz + self.bursts[0].offset_hz


@dataclass(frozen=True)
class Group:
    """One kind of emitter."""

    name: str
    """The name of its folder."""
    members: list[Member]
    """From the most typical to the least."""
    like: str | None = None
    """A folder from an earlier run that holds the same kind."""

    @property
    def doubtful(self) -> list[Member]:
        """Its doubtful members, the least typical first."""
        return [member for member in reversed(self.members) if member.doubtful]

    @property
    def remark(self) -> str:
        return f"like {self.like}" if self.like else ""

    @property
    def measurements(self) -> dict[str, str]:
        """The range of its members' frequencies, and the medians of their strongest bursts, in words."""
        bursts = [member.bursts[0] for member in self.members]
        known_hz = [member.frequency_hz for member in self.members if member.frequency_hz is not None]
        width_hz, length_s, snr_db = np.median([(b.bandwidth_hz, b.duration_s, b.snr_db) for b in bursts], axis=0)
        return {
            "frequency": format_hertz_range(min(known_hz), max(known_hz), 5) if known_hz else "not stated",
            "width": format_hertz(width_hz, 2),
            "length": format_seconds(length_s, 3),
            "SNR": f"{round(snr_db)} dB",
        }


@dataclass(frozen=True)
class Placement:
    """Where one recording went."""

    path: Path
    groups: tuple[str, ...] = ()
    """Its main emitter's group, and then any others. Empty if it has no bursts, or cannot be read."""
    doubtful: bool = False
    """Whether its main emitter's place is."""
    error: InputError | None = None

    @property
    def group(self) -> str | None:
        return self.groups[0] if self.groups else None


@dataclass(frozen=True)
class Grouping:
    """The result of `group`."""

    groups: list[Group]
    """From the largest to the smallest."""
    recordings: list[Placement]
    copied: int = 0
    """How many recordings were copied, as no link would open like them."""
    already_placed: int = 0
    """How many were in a folder of an earlier run, and were left there."""

    @property
    def empty(self) -> list[Path]:
        return [each.path for each in self.recordings if not each.groups and not each.error]

    @property
    def errors(self) -> list[InputError]:
        return [each.error for each in self.recordings if each.error]


@dataclass
class _Emitter:
    bursts: list[Burst]
    features: Floats
    point: Floats
    kind: int = 0
    distance: float = 0.0
    doubtful: bool = False

    @property
    def energy(self) -> float:
        return sum(burst.energy for burst in self.bursts)


@dataclass
class _Heard:
    """A recording with its emitters, the main one first."""

    recording: Recording
    emitters: list[_Emitter]
    is_marked: bool
    """Whether only some of its bursts count, as in an alert's clip."""
    earlier: list[str] = field(default_factory=list)
    """The folders that already hold it."""


def group(paths: Paths, out: StrPath, overrides: Overrides = NO_OVERRIDES, progress: Progress = silent) -> Grouping:
    """Sort the emitters of these recordings, or folders of them, into kinds, and make a folder in `out` for each.

    Nothing that exists is moved or changed. A recording that an earlier run put in `out` stays where it is, under
    whatever name its folder now has. One that cannot be read has an `error`, and does not stop the others.

    >>> from rfwarden import simulate as sim
    >>> from rfwarden.recordings import write_sigmf
    >>> rng = np.random.default_rng(0)
    >>> with tempfile.TemporaryDirectory() as scratch:
    ...     devices = [sim.LINKS[label].draw(rng) for label in ("futaba-fasst", "frsky-accst")]
    ...     captures = [sim.single_burst(devices[n % 2], rng, 8e6, snr_db=25)[0] for n in range(5)]
    ...     paths = [write_sigmf(Path(scratch, str(n)), each, 8e6) for n, each in enumerate(captures)]
    ...     result = group(paths, Path(scratch, "groups"))
    >>> [each.group for each in result.recordings]
    ['group-01', 'group-02', 'group-01', 'group-02', 'group-01']
    """
    out = Path(out)
    files = _listed(as_paths(paths), out, overrides)
    make_folder(out, "--out")
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=out) as draft:  # first, to fail before the work
            heard, errors = _read(files, overrides, progress)
            _classify(list(heard.values()))
            return _write(files, heard, errors, Path(draft), out, progress)
    except OSError as error:
        remedy = "Give another --out, on a disk that has room and takes symbolic links"
        raise InputError(out, f"cannot be written ({error.strerror})", remedy) from error


def _listed(paths: Sequence[Path], out: Path, overrides: Overrides) -> list[Path]:
    """Return each recording once, without those in `out`."""
    inside, files = Path(os.path.realpath(out)), dict[Path, Path]()
    for given in paths:
        if _located(given).is_relative_to(inside):
            raise InputError(out, f"holds {given}, which is to be grouped", "Give --out a folder of its own")
        for file in require_recordings(given, overrides).recordings:
            if not (location := _located(file)).is_relative_to(inside):
                files.setdefault(location, file)
    return list(files.values())


def _located(path: Path) -> Path:
    """Return the absolute path, through any links to folders. A link to a file is a recording of its own."""
    return Path(os.path.realpath(path)) if os.path.isdir(path) else Path(os.path.realpath(path.parent), path.name)  # noqa: PTH112 (Path.is_dir raises where permission is lacking)


def _read(
    files: Sequence[Path], overrides: Overrides, progress: Progress
) -> tuple[dict[Path, _Heard], dict[Path, InputError]]:
    heard, errors, samples = {}, {}, set()
    for done, file in enumerate(files):
        try:
            recording = open_recording(file, overrides)
            if (data := _located(recording.data_path)) not in samples:  # a shell's * gives both halves of a SigMF pair
                samples.add(data)
                heard[file] = _listen(recording)
        except InputError as error:
            errors[file] = error.with_traceback(None)  # which would keep blocks of samples
        progress("Finding emitters", done + 1, len(files))
    return heard, errors


def _listen(recording: Recording) -> _Heard:
    """Split a recording's bursts into emitters, and leave out clutter."""
    regions = emitter_regions(recording, MARKER)
    item = Labelled(recording, regions) if regions else Labelled.whole(recording, MARKER)
    found = [each for region in sample_bursts(item, np.random.default_rng(0))[0].values() for each in region]
    emitters: list[_Emitter] = []
    if found:
        _, bursts, vectors = zip(*found, strict=True)
        energies = np.array([burst.energy for burst in bursts])
        for rows, point in kinds_by_energy(to_points(np.stack(vectors)), energies):
            rows = rows[np.argsort(-energies[rows])]
            emitter = _Emitter([bursts[row] for row in rows], vectors[rows[0]], point)
            if whole := next((each for each in emitters if _is_part_of(emitter, each)), None):
                whole.bursts += emitter.bursts
            elif not emitters or not (regions or _is_clutter(emitter, emitters[0], Stream.of(recording))):
                emitters.append(emitter)
    return _Heard(recording, emitters, bool(regions))


def _is_part_of(part: _Emitter, whole: _Emitter) -> bool:
    """Whether most of its bursts have the other's channel and level, and are either much like it or next to it."""
    is_alike = np.linalg.norm(part.point - whole.point) < THRESHOLD
    columns = [(b.start_s, b.end_s, b.offset_hz, b.bandwidth_hz, b.energy / b.duration_s) for b in whole.bursts]
    starts_s, ends_s, offsets_hz, widths_hz, powers = np.transpose(columns)

    def continues(burst: Burst) -> bool:
        pauses_s = np.maximum(starts_s - burst.end_s, burst.start_s - ends_s)
        in_channel = np.abs(offsets_hz - burst.offset_hz) < np.maximum(widths_hz, burst.bandwidth_hz) / 2
        as_strong = np.abs(np.log(powers * burst.duration_s / burst.energy)) < np.log(_LEVEL_RATIO)
        # Packet radios that share a channel pause for longer than their packets last.
        soon = pauses_s < np.minimum(np.maximum(ends_s - starts_s, burst.duration_s), _PAUSE_S)
        return bool(((soon | is_alike) & in_channel & as_strong).any())

    return sum(map(continues, part.bursts)) > len(part.bursts) / 2


def _is_clutter(emitter: _Emitter, main: _Emitter, stream: Stream) -> bool:
    burst = emitter.bursts[0]
    is_click = burst.duration_s * stream.sample_rate_hz < _CLICK_SAMPLES
    is_cut = all(abs(b.offset_hz - stream.offset_hz) > _EDGE_SHARE * stream.sample_rate_hz for b in emitter.bursts)
    return is_click or is_cut or burst.snr_db < _CLEAR_DB or emitter.energy < _FAINTEST * main.energy


def _classify(heard: Sequence[_Heard]) -> None:
    """Give each emitter its kind. Leave each recording one emitter of a kind, and none of a kind that is too slight."""
    if not (emitters := [emitter for each in heard for emitter in each.emitters]):
        return
    points = np.stack([emitter.point for emitter in emitters])
    kinds = cluster(points)
    for emitter, kind, distance, doubtful in zip(emitters, kinds, *fit(points, kinds), strict=True):
        emitter.kind, emitter.distance, emitter.doubtful = int(kind), float(distance), bool(doubtful)
    bursts = np.bincount(kinds, [len(emitter.bursts) for emitter in emitters])
    background = _background([{emitter.kind for emitter in each.emitters} for each in heard if each.emitters])
    for each in heard:
        each.emitters.sort(key=lambda emitter: emitter.kind in background)
    rivals = {e.kind for each in heard for e in each.emitters if e.energy >= _RIVAL_SHARE * each.emitters[0].energy}
    for each in heard:
        by_kind: dict[int, _Emitter] = {}
        for emitter in each.emitters:
            if emitter.kind in by_kind:
                by_kind[emitter.kind].bursts += emitter.bursts
            elif emitter.kind in rivals or bursts[emitter.kind] >= _FEWEST_BURSTS:
                by_kind[emitter.kind] = emitter
        each.emitters = list(by_kind.values())


def _background(recordings: Sequence[set[int]]) -> set[int]:
    """Return the kinds that most recordings hold beside some other kind, and not always the same one."""
    counts, background = Counter(itertools.chain.from_iterable(recordings)), set()
    common = {kind for kind, count in counts.items() if count > len(recordings) / 2}
    for kind in common:
        beside = [others for kinds in recordings if kind in kinds and (others := kinds - {kind})]
        commonest = max(Counter(itertools.chain.from_iterable(beside)).values(), default=0)
        if len(beside) > len(recordings) / 2 and commonest < counts[kind] * 0.9:
            background.add(kind)
    return background


def _write(
    files: Sequence[Path],
    heard: dict[Path, _Heard],
    errors: dict[Path, InputError],
    draft: Path,
    out: Path,
    progress: Progress,
) -> Grouping:
    """Build the new folders in `draft`, and move them to `out` once all are complete."""
    linked, earlier = linked_from(out), defaultdict[int, Counter[str]](Counter)
    for each in heard.values():
        each.earlier = linked.get(each.recording.data_path.resolve(), [])
        for emitter in each.emitters:
            earlier[emitter.kind].update(each.earlier)
    sizes = Counter(emitter.kind for each in heard.values() if not each.earlier for emitter in each.emitters)
    names = dict(zip((kind for kind, _ in sizes.most_common()), _free_names(out, len(sizes)), strict=False))
    members, placements, stems, copied = defaultdict(list), {}, set[str](), 0
    for number, (file, each) in enumerate(heard.items(), 1):
        folders = [
            max(each.earlier, key=earlier[e.kind].__getitem__, default=names.get(e.kind, "")) for e in each.emitters
        ]
        for emitter, folder in zip(each.emitters, folders, strict=True):
            member = Member(each.recording, tuple(emitter.bursts), emitter.features, emitter.doubtful)
            members[folder].append((emitter.distance, member))
        if folders and not each.earlier:
            # A name may state the rate, so it is kept. One that any group has gets a subfolder, so groups can merge.
            own = {unpacked_name(path).stem.casefold() for path in files_of(each.recording)}
            copied += _place(each, [draft / name / (str(number) if own & stems else "") for name in folders])
            stems |= own
        placements[file] = Placement(file, tuple(dict.fromkeys(folders)), any(e.doubtful for e in each.emitters[:1]))
        progress("Writing folders", number, len(heard))
    for name in names.values():
        (draft / name).rename(out / name)
    likes = {name: like for kind, name in names.items() for like, _ in earlier[kind].most_common(1)}
    groups = [
        Group(name, [member for _, member in sorted(own, key=lambda pair: pair[0])], likes.get(name))
        for name, own in sorted(members.items(), key=lambda pair: (-len(pair[1]), pair[0]))
    ]
    placements |= {file: Placement(file, error=error) for file, error in errors.items()}
    already_placed = sum(bool(each.earlier) for each in heard.values())
    return Grouping(groups, [placements[file] for file in files if file in placements], copied, already_placed)


def _place(heard: _Heard, folders: Sequence[Path]) -> bool:
    """Put the recording in each emitter's folder, and return whether its samples were copied."""
    copied = False
    for emitter, folder in zip(heard.emitters, folders, strict=True):
        folder.mkdir(parents=True, exist_ok=True)
        copied |= place(heard.recording, emitter.bursts if heard.is_marked or len(folders) > 1 else (), folder)
    return copied


def _free_names(out: Path, count: int) -> Iterator[str]:
    names = (f"group-{number:0{max(len(str(count)), 2)}}" for number in itertools.count(1))
    return (name for name in names if not os.path.lexists(out / name))
