"""The table of container formats, and their recognition by a file's first bytes.

A container that is not read is named, as its headers or its encoding would otherwise pass for signals or for noise.
Bare samples must never match, so a signature has at least four fixed bytes, or a checksum, or is a grammar.
"""

import re
import struct
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable
from dataclasses import dataclass
from io import BufferedReader

from rfwarden.recordings import gnuradio, hdf5, matlab
from rfwarden.recordings.npy import read_npy_header
from rfwarden.recordings.recording import Header
from rfwarden.recordings.sdriq import is_sdriq, read_sdriq_header
from rfwarden.recordings.storage import SNIFFED_BYTES, UNPACK_REMEDY, StoredFile, open_decompressed, suffix_of
from rfwarden.recordings.wav import read_wav_header


@dataclass(frozen=True)
class Container:
    """A file format that is not bare samples. It has a reader or a remedy."""

    name: str
    signature: bytes | Callable[[BufferedReader], bool] | None
    """A regular expression for the first `SNIFFED_BYTES`, or a test of a file that is at its start."""
    suffixes: str = ""
    """Lower-case extensions, by which it is known if no signature matches, as in a damaged file."""
    read_header: Callable[[StoredFile, bool], Header] | None = None
    """Takes the file, and whether the flags or SigMF metadata state its sample type."""
    remedy: str = ""
    """How to convert it."""
    is_in_place: bool = False
    """Whether its samples lie in the file as they would in a headerless one."""


_VRT_TYPES = 6  # of packet: four of data and two of context
_VRT_PACKETS, _VRT_RUN = 24, 4
_VRT_SHORTEST_WORDS = 8  # of a packet with samples
_VRT_COUNT = 0xF << 16


def _is_vita_49(file: BufferedReader) -> bool:
    """Whether each packet's length leads to the next, and four of one stream and size count up, in either order."""
    start = file.tell()
    for order in "><":
        file.seek(start)
        runs: dict[tuple[int, int], tuple[int, int]] = {}
        for _ in range(_VRT_PACKETS):
            if len(header := file.read(8)) < 8:
                break
            word, stream = struct.unpack(f"{order}II", header)
            kind, count, words = word >> 28, (word & _VRT_COUNT) >> 16, word & 0xFFFF
            if kind >= _VRT_TYPES or words < 2:
                break
            key = word & ~_VRT_COUNT, stream if kind not in (0, 2) else 0  # those two have no stream identifier
            last, length = runs.get(key, (count, 0))
            runs[key] = count, length + 1 if count == (last + 1) % 16 else 1
            if runs[key][1] >= _VRT_RUN and words >= _VRT_SHORTEST_WORDS:
                return True
            file.seek(4 * words - 8, 1)
    return False


_SHORTEST_TEXT = 64
_CONTROL = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_NUMBER = rb"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_VALUE = re.compile(rb"[-+]?%s(?:[-+]%s)?[ij]?|[-+]" % (_NUMBER, _NUMBER))
_LONGEST_VALUE = 64


def _is_text(file: BufferedReader) -> bool:
    """Whether it is lines of text, or one line of numbers.

    8-bit samples on a DC offset can all be printable. But noise that reaches a line feed reaches the control
    characters beside it, and noise about the digits does not keep to the grammar of numbers.
    """
    text = file.read(SNIFFED_BYTES)
    if text.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        text = text.decode("utf-16", "ignore").encode()
    if len(text) < _SHORTEST_TEXT or _CONTROL.search(text):
        return False
    if re.search(rb"[\r\n]", text) and len(set(text)) >= 8:
        return len(text.decode("ascii", "ignore")) > 0.8 * len(text)
    values = re.split(rb'[\s,;"()\[\]]+', text)[1:-1]
    is_numeric = all(len(each) <= _LONGEST_VALUE and _VALUE.fullmatch(each) for each in values)
    return is_numeric and len(set(values)) >= 4 and any(len(each) > 1 for each in values)


_TO_NPY = "and save the complex samples with numpy.save"
_GNU_RADIO = Container(
    "GNU Radio's File Meta Sink", gnuradio.SIGNATURE, "", gnuradio.read_gnuradio_header, is_in_place=True
)
CONTAINERS = [
    Container("WAV", rb"(?s)(RIFF|RIFX|RF64|BW64).{4}WAVE", ".wav", read_wav_header, is_in_place=True),
    Container("NumPy", rb"\x93NUMPY", ".npy", read_npy_header, is_in_place=True),
    Container("SDRangel", is_sdriq, ".sdriq", read_sdriq_header, is_in_place=True),
    _GNU_RADIO,
    Container("HDF5", hdf5.SIGNATURE, ".h5 .hdf5", hdf5.read_hdf5_header),
    Container("MATLAB", matlab.SIGNATURE, ".mat", matlab.read_matlab_header),
    Container("gzip", rb"\x1f\x8b\x08[\x00\x08]", remedy="Add .gz to its name"),
    Container("xz", rb"\xfd7zXZ\x00", remedy="Add .xz to its name"),
    Container("bzip2", rb"BZh[1-9]1AY&SY", remedy="Add .bz2 to its name"),
    Container("Zstandard", rb"\x28\xb5\x2f\xfd", remedy="Add .zst to its name"),
    Container("LZ4", rb"\x04\x22\x4d\x18[\x40-\x7f]", remedy="Unpack it with lz4 -d"),
    Container("NumPy's .npz", None, ".npz", remedy=f"Open it with numpy.load, {_TO_NPY}"),
    Container("ZIP", rb"(?s)PK\x03\x04.\x00", remedy=UNPACK_REMEDY),
    Container("RAR", rb"Rar!\x1a\x07", remedy=UNPACK_REMEDY),
    Container("7-Zip", rb"7z\xbc\xaf\x27\x1c", remedy=UNPACK_REMEDY),
    Container("tar", rb"(?s).{257}ustar(\x0000|  \x00)", remedy=UNPACK_REMEDY),
    Container("FLAC", rb"fLaC[\x00\x80]\x00\x00\x22", remedy="Convert it to WAV with flac -d"),
    Container("Ogg", rb"OggS\x00\x02", remedy="Convert it to WAV with sox"),
    Container(
        "Wave64, AIFF, CAF or AU",
        rb"(?s)riff\x2e\x91\xcf\x11|FORM.{4}AIF[FC]|caff\x00\x01|\.snd\x00\x00",
        remedy="Convert it to WAV with sox",
    ),
    Container(
        "pcap",
        rb"(?s)(\xd4\xc3|\x4d\x3c)\xb2\xa1\x02\x00|\xa1\xb2(\xc3\xd4|\x3c\x4d)\x00\x02|\n\r\r\n.{4}(M<\+\x1a|\x1a\+<M)",
        ".pcap .pcapng",
        remedy="If its packets carry IQ, as VITA 49 does, save their payloads without any headers, as tshark can",
    ),
    Container("MIDAS Blue", rb"BLUE(EEEI|IEEE)", remedy="Convert it with sigmf_convert, from the sigmf package"),
    Container(
        "NI TDMS", rb"(?s)TDS[mh].{4}([hi]\x12\0\0|\0\0\x12[hi])", ".tdms", remedy=f"Read it with npTDMS, {_TO_NPY}"
    ),
    Container("SatDump's ZIQ", rb"ZIQ_[\0\1][\x08\x10\x20]", ".ziq", remedy="Record in cs16 or cf32 instead"),
    Container("Tektronix SIQ", rb"RSASIQHT", remedy="Save it as a .mat file in SignalVu"),
    Container("Rohde & Schwarz WV", rb"\{TYPE: ?SMU-", remedy="Export it as bare I and Q with ARB Toolbox"),
    Container("Parquet", rb"PAR1\x15[\x00-\x06]\x15", ".parquet", remedy=f"Read it with pandas, {_TO_NPY}"),
    Container(
        "Python's pickle",
        rb"(?s)\x80([\4\5]\x95.{4}\0{4}|[\2\3]cnumpy)",
        ".pkl .pickle",
        remedy=f"If you trust it, load it in Python, {_TO_NPY}",
    ),
    Container("VITA 49 link layer", rb"VRLP", remedy="Save its packets' payloads without headers or trailers"),
    Container(
        "VITA 49",
        _is_vita_49,
        ".vrt .vita49",
        remedy="Save its packets' payloads without headers or trailers, and give --format, which is often ci16_be",
    ),
    Container("JSON", rb'\[?\s*\{\s*"[\w :]+"\s*:', remedy=f"If it holds samples, read it with json.load, {_TO_NPY}"),
    Container("text", _is_text, remedy=f"If it holds samples, as CSV may, read it with numpy.loadtxt, {_TO_NPY}"),
]
"""To add a format, write its reader in a module and list it here. The first signature that matches wins."""


def container_named(suffix: str) -> Container | None:
    """Return the container that a lower-case extension stands for."""
    return next((each for each in CONTAINERS if suffix in each.suffixes.split()), None)


def recognise(stored: StoredFile) -> Container | None:
    """Return the file's container, or None for bare samples. Its first bytes count for more than its extension."""
    named = container_named(suffix_of(stored.name))
    if named and named.signature is None:
        return named
    with open_decompressed(stored.path, stored.zip_member) as file:
        file.seek(stored.start_byte)
        start = file.read(min(SNIFFED_BYTES, stored.size))
        for container in CONTAINERS:
            if isinstance(container.signature, bytes):
                if re.match(container.signature, start):
                    return container
            elif container.signature:
                file.seek(stored.start_byte)
                if container.signature(file):
                    return container
    return _GNU_RADIO if gnuradio.detached_header(stored.name) else named
