"""Reading DroneDetect, DroneRF and RFUAV as they are downloaded, and splitting each by recording.

Each set's reader picks its files out of a download, and groups them into captures. A capture that the set cut into
several files is never on both sides of the split. A file that can also be opened alone stays a recording of its own, so
that privacy ledgers and the provenance of models know its samples by one hash.
"""

import io
import logging
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import IO

import numpy as np

from rfwarden.core.errors import InputError
from rfwarden.core.labels import clean_label
from rfwarden.core.text import printable
from rfwarden.datasets.downloads import DOWNLOAD_AGAIN, RAR, TESTED_EVERY, Member, Part
from rfwarden.recordings import Origins, Overrides, Recording, find_recordings
from rfwarden.recordings.precedence import NO_OVERRIDES
from rfwarden.recordings.raw import MAX_SIDECAR_BYTES, read_signal_hound
from rfwarden.recordings.recording import Description, Segment, is_plausible_rate
from rfwarden.recordings.sample_types import SIGMF_TYPES
from rfwarden.recordings.sigmf import SIGMF_META
from rfwarden.recordings.storage import RandomAccess, decoding, suffix_of

_log = logging.getLogger("rfwarden.recordings")
_OWN_SPLIT = re.compile(r"train(ing)?|test(ing)?|val(id(ation(set.*)?)?)?|unknown", re.IGNORECASE)


@dataclass(frozen=True)
class _Capture:
    """The files of one capture, which have not been read."""

    label: str
    series: tuple[str, ...]
    """What the repeats of one experiment share. The last fifth of each series is tested."""
    order: tuple[int | str, ...]
    """Its place in the series."""
    description: Description
    files: dict[int, Member]
    """By their place in time."""
    is_csv: bool = False


# DroneDetect: AIR_ON/AIR_0100_03.dat is a drone, the interference, the flight mode and the repeat.
_DRONE_DETECT = re.compile(
    r"(?P<drone>[A-Z0-9]{3})_(?:ON|HO|FY)/[A-Z0-9]{3}_(?P<setting>[01]{4})_(?P<repeat>\d\d)\.dat"
)
_DRONE_DETECT_SAMPLES = Description("name", SIGMF_TYPES["cf32"], 60e6, 2.4375e9)
# By the folder's code, as the files of MP1 and MP2 start with MA1 and MAV.
_DRONE_DETECT_LABELS = {
    "AIR": "dji-air-2s",
    "DIS": "parrot-disco",
    "INS": "dji-inspire-2",
    "MIN": "dji-mavic-mini",
    "MP1": "dji-mavic-pro",
    "MP2": "dji-mavic-pro-2",
    "PHA": "dji-phantom-4",
}


def _drone_detect(path: Path, members: Sequence[Member]) -> Iterator[_Capture]:
    for member in members:
        match = _DRONE_DETECT.fullmatch("/".join(member.name.absolute().parts[-2:]))
        if match and (label := _DRONE_DETECT_LABELS.get(match["drone"])):
            yield _Capture(label, (label, match["setting"]), (match["repeat"],), _DRONE_DETECT_SAMPLES, {0: member})


# DroneRF: 10011H_7.csv is a drone (three bits) and its mode (two), the receiver of the high or low half, and a segment.
_DRONE_RF = re.compile(r"(?P<drone>[01]{3})(?P<mode>[01]{2})(?P<half>[LH])[12]?_(?P<segment>\d{1,4})\.csv")
_DRONE_RF_SAMPLES = Description("name", SIGMF_TYPES["rf32"], 40e6)
_DRONE_RF_LABELS = {"000": "background", "100": "parrot-bebop", "101": "parrot-ar", "110": "dji-phantom-3"}
_DRONE_RF_FULL_SCALE = 2**15  # the numbers are 16-bit counts
_TEXT_BYTES = 1 << 18


def _drone_rf(path: Path, members: Sequence[Member]) -> Iterator[_Capture]:
    for member in members:
        if (match := _DRONE_RF.fullmatch(member.name.name)) and (label := _DRONE_RF_LABELS.get(match["drone"])):
            # A drone is often in one half only, so the two make one recording, with a break between them.
            files = {"LH".index(match["half"]): member}
            yield _Capture(label, (label, match["mode"]), (int(match["segment"]),), _DRONE_RF_SAMPLES, files, True)


class _CsvDecoder:
    """Turns one row of comma-separated counts into float32 samples."""

    def __init__(self, file: IO[bytes], name: Path) -> None:
        self._file, self._name, self._rest, self._pending = file, name, b"", io.BytesIO()

    def read1(self, count: int) -> bytes:
        while not (content := self._pending.read(count)):
            more = self._file.read(_TEXT_BYTES)
            text, _, self._rest = (self._rest + (more or b",")).rpartition(b",")
            if not more and not text.strip():
                break
            try:
                values = np.loadtxt([text.decode("utf-8-sig").strip() or "none"], np.float32, None, ",", ndmin=1)
            except ValueError as error:
                raise InputError(self._name, "is not one row of numbers with commas", DOWNLOAD_AGAIN) from error
            self._pending = io.BytesIO((values / _DRONE_RF_FULL_SCALE).astype("<f4").tobytes())
        return content


def _csv_bytes(member: Member) -> int:
    """Return the length of what `_CsvDecoder` makes of a file, by counting its commas."""
    commas, last = 0, b","
    with member.open() as file:
        while text := file.read(_TEXT_BYTES):
            commas, last = commas + text.count(b","), text.rstrip()[-1:] or last
    return 4 * (commas + (last != b","))


# RFUAV: DJI MINI3/VTSBW=10/pack1_2-3s.iq is a drone, its video bandwidth if it has one, and a slice of pack1.xml.
_RFUAV = re.compile(r"(?P<pack>.+?)(?:_(?P<start>\d{1,5})-\d{1,5}s)?\.iq")
_NOT_A_DRONE = re.compile(r"VTSBW=.*|ValidationSet.*")


def _rfuav(path: Path, members: Sequence[Member]) -> Iterator[_Capture]:
    by_name, found = {member.name: member for member in members}, []
    descriptions: dict[Member, Description | None] = {}
    for member in members:
        match = _RFUAV.fullmatch(member.name.name)
        if match and (xml := by_name.get(member.name.with_name(f"{match['pack']}.xml"))):
            if xml not in descriptions:
                descriptions[xml] = _rfuav_description(xml)
            if description := descriptions[xml]:
                found.append((member, match["pack"], int(match["start"] or 0), description))
    labels = _rfuav_labels(path, [member for member, *_ in found])
    for (member, pack, start_s, description), label in zip(found, labels, strict=True):
        setting = "/".join(
            part for part in member.name.relative_to(path).parts[:-1] if part not in (label, label + RAR)
        )
        yield _Capture(label, (label,), (len(pack), pack, setting), description, {start_s: member})


def _rfuav_description(xml: Member) -> Description | None:
    """Return what a pack's XML states, or None if it is Signal Hound's own, which names no drone."""
    with xml.open() as file:
        if b"<Drone>" not in (content := file.read(MAX_SIDECAR_BYTES)):
            return None
    description = read_signal_hound(xml.name, content)
    if not description.sample_type or not is_plausible_rate(description.sample_rate_hz or 0):
        raise InputError(xml.name, "lacks a DataType or a plausible SampleRate", DOWNLOAD_AGAIN)
    return description


def _rfuav_labels(path: Path, members: Sequence[Member]) -> list[str]:
    """Return the name of each file's RAR archive, or else of the first folder that tells the drones apart."""
    chains, loose = [], []
    for member in members:
        folders = (path.resolve().name, *member.name.relative_to(path).parts[:-1])
        archives = [Path(part).stem for part in folders if part.lower().endswith(RAR)]
        chains.append(archives[-1:] or [part for part in folders if not _NOT_A_DRONE.fullmatch(part)] or [folders[0]])
        loose += [] if archives else chains[-1:]
    while len({chain[0] for chain in loose}) == 1 and all(len(chain) > 1 for chain in loose):
        for chain in loose:
            del chain[0]
    return [clean_label(chain[0], member.name) for chain, member in zip(chains, members, strict=True)]


_SETS: dict[str, Callable[[Path, Sequence[Member]], Iterator[_Capture]]] = {
    "DroneDetect": _drone_detect,
    "DroneRF": _drone_rf,
    "RFUAV": _rfuav,
}


@dataclass(frozen=True)
class DroneSet:
    """One of the sets, found and not yet read."""

    name: str
    path: Path
    captures: list[_Capture]

    def read(self, part: Part) -> list[tuple[str, Recording]]:
        """Return the labels and recordings of one part. A folder named as a part, such as `test`, is read whole."""
        if _OWN_SPLIT.fullmatch(self.path.absolute().name):
            return _labelled(self.captures)
        by_series, chosen = defaultdict(list), list[_Capture]()
        for capture in self.captures:
            by_series[capture.series].append(capture)
        for series in by_series.values():
            trained = max(len(series) - max(len(series) // TESTED_EVERY, 1), 1)
            chosen += series[:trained] if part == "train" else series[trained:]
        if chosen and (untested := sorted({each.label for each in self.captures} - {each.label for each in chosen})):
            cause = f"{self.path}: not tested, for want of a second capture: {', '.join(untested)}"
            _log.warning("%s", printable(cause))
        return _labelled(chosen)


def find_drone_set(path: Path, members: Sequence[Member], overrides: Overrides) -> DroneSet | None:
    """Return the set among the files of a download, or None if there is none."""
    if len(members) == 1 and members[0].name == path:
        return None
    found = {name: captures for name, find in _SETS.items() if (captures := list(find(path, members)))}
    if not found:
        return None
    name, captures = next(iter(found.items()))
    if len(found) > 1:
        raise InputError(path, f"holds {' and '.join(found)}", "Give each set a folder of its own")
    files = [file for capture in captures for file in capture.files.values()]
    own = {file.path for file in files}
    others = [each for each in find_recordings(path).recordings if each not in own and suffix_of(each) != RAR]
    # Unpacked IQ files are also ordinary recordings, which people annotate, give flags for and mix with their own.
    is_customised = overrides != NO_OVERRIDES or any(suffix_of(each.path) == SIGMF_META for each in members)
    is_loose_iq = not captures[0].is_csv and not any(file.inside for file in files)
    if is_loose_iq and (is_customised or (others and name == "RFUAV")):
        return None
    if others:
        raise InputError(path, f"holds {name} and other recordings, such as {others[0].name}", "Keep them apart")
    return DroneSet(name, path, _merged(captures))


def _merged(captures: list[_Capture]) -> list[_Capture]:
    """Join the files of each capture, in order. A file that was unpacked beside its archive counts once."""
    merged: dict[tuple[object, ...], _Capture] = {}
    for capture in captures:
        files = merged.setdefault((capture.series, capture.order), replace(capture, files={})).files
        for place, file in capture.files.items():
            other = files.setdefault(place, file)
            if other is not file and len(other.inside) == len(file.inside):
                raise InputError(file.name, f"has the place in its set of {other.name}", "Remove one of them")
            files[place] = min(other, file, key=lambda each: len(each.inside))
    return [merged[key] for key in sorted(merged)]


@dataclass(frozen=True)
class _Joined:
    """Files of samples, end to end."""

    files: tuple[Member, ...]
    starts: tuple[int, ...]
    """The first byte of each, and then the end."""
    is_csv: bool

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        with ExitStack() as stack:
            current: dict[int, io.BufferedReader] = {}

            def read(position: int, count: int) -> bytes:
                index = bisect_right(self.starts, position) - 1
                member = self.files[index]
                if index not in current:
                    stack.close()
                    current.clear()
                    file = stack.enter_context(member.open())
                    as_csv = partial(_CsvDecoder, name=member.name)
                    current[index] = decoding(member.name, file, as_csv) if self.is_csv else file
                current[index].seek(position - self.starts[index])
                if not (content := current[index].read(min(count, self.starts[index + 1] - position))):
                    raise InputError(member.name, "is cut off", DOWNLOAD_AGAIN)
                if position + len(content) == self.starts[index + 1]:
                    current[index].read(1)  # at its end, an archive checks its CRC
                return content

            yield io.BufferedReader(RandomAccess(self.starts[-1], read))


def _labelled(captures: Sequence[_Capture]) -> list[tuple[str, Recording]]:
    """Return a recording for each file, or for both halves of a DroneRF segment."""
    recordings = []
    for capture in captures:
        files = tuple(capture.files[place] for place in sorted(capture.files))
        parts = [files] if capture.is_csv else [(file,) for file in files]
        recordings += [(capture.label, _recording(capture, each)) for each in parts]
    return recordings


def _recording(capture: _Capture, files: tuple[Member, ...]) -> Recording:
    """Join files, with a gap between them that no burst spans."""
    described = capture.description
    assert described.sample_type and described.sample_rate_hz
    sample_bytes = described.sample_type.sample_bytes
    sizes = [_csv_bytes(file) if capture.is_csv else file.size for file in files]
    for file, size in zip(files, sizes, strict=True):
        if not size or size % sample_bytes:
            raise InputError(file.name, f"is cut off: it is not whole {sample_bytes}-byte samples", DOWNLOAD_AGAIN)
    starts, center_hz = (0, *accumulate(sizes)), described.center_frequency_hz
    segments = tuple(
        Segment(start // sample_bytes, size // sample_bytes, start, center_hz, lost_samples=start // sample_bytes)
        for start, size in zip(starts, sizes, strict=False)
    )
    origin = described.origin
    return Recording(
        files[0].name,
        files[0].path,
        described.sample_type,
        described.sample_rate_hz,
        segments,
        Origins(origin, origin, origin if center_hz else None, "size"),
        decoded=_Joined(files, starts, capture.is_csv),
    )
