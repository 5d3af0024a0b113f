"""Small downloads in the layouts of RadioML 2018, DroneDetect, DroneRF and RFUAV, as files by name."""

import ctypes.util
import gzip
import struct
import zlib

import numpy as np
import pytest
from producers import hdf5, tar

from rfwarden import simulate as sim

needs_libarchive = pytest.mark.skipif(not ctypes.util.find_library("archive"), reason="libarchive is not installed")
RFUAV_XML = """<?xml version="1.0" encoding="UTF-8"?>
<SignalHoundIQFile Version="1.0">
    <DeviceType>USRPX310</DeviceType>
    <Drone>{}</Drone>
    <DataType>Complex Float</DataType>
    <CenterFrequency>2450000000.000</CenterFrequency>
    <SampleRate>100000000</SampleRate>
</SignalHoundIQFile>
"""


def noise(drone, number, count=600):
    """Samples that differ for each drone and file, in whole 16-bit counts."""
    counts = np.round(np.random.default_rng([drone, number]).normal(0, 30, (count, 2)))
    return (counts @ [1, 1j] / 2**15).astype(np.complex64)


def two_links(drone, number):
    """Noise with one burst: narrow FSK from drone 0, and wide noise-like OFDM from drone 1."""
    samples, rng = noise(drone, number, 40_000), np.random.default_rng(number)
    if drone:
        burst = np.fft.ifft(np.exp(0.5j * np.pi * rng.integers(4, size=(60, 32))), 256).ravel() * 45
    else:
        burst = np.exp(0.05j * np.cumsum(np.repeat(rng.choice([-1, 1], 120), 64)))
    samples[9000 : 9000 + len(burst)] += 0.02 * burst * np.exp(1j * np.arange(len(burst)))
    return samples


def rar(files):
    """A RAR 5 archive without compression, after RARLAB's technote."""

    def number(value):
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + number(value >> 7)

    def block(*fields):
        body = b"".join(each if isinstance(each, bytes) else number(each) for each in fields)
        return struct.pack("<I", zlib.crc32(number(len(body)) + body)) + number(len(body)) + body

    members = (
        block(
            2, 2, len(data), 4, len(data), 0o100644, struct.pack("<I", zlib.crc32(data)), 0, 1, len(name), name.encode()
        )
        + data
        for name, data in files.items()
    )
    return b"Rar!\x1a\x07\x01\x00" + block(1, 0, 0) + b"".join(members) + block(5, 0, 0)


def drone_detect(samples=noise):
    names = ("CLEAN/AIR_ON/AIR_0000", "WIFI/MP2_FY/MAV_1010")
    return {f"DroneDetect_V2/{names[d]}_0{n}.dat": samples(d, n).tobytes() for d in (0, 1) for n in range(5)}


def drone_rf(samples=noise, packed=False):
    """The low half holds `samples`, and the high half noise."""
    files = {}
    for drone, (folder, code) in enumerate((("Bepop drone", "10000"), ("AR drone", "10100"))):
        for half in "LH":
            members = {}
            for n in range(8, 13):
                counts = np.round((samples(drone, n) if half == "L" else noise(drone, n + 50)).real * 2**15)
                members[f"RF Data_{code}_{half}/{code}{half}_{n}.csv"] = (
                    ",".join(map("{:f}".format, counts)).encode() + b"\r\n"
                )
            members = {f"RF Data_{code}_{half}.rar": rar(members)} if packed else members
            files |= {f"DroneRF/{folder}/{name}": content for name, content in members.items()}
    return files


def rfuav(samples=noise, packed=False):
    """Five packs of each drone, in two slices each."""
    files = {}
    for drone, (name, inner) in enumerate((("FUTABA T14SG", ""), ("DJI MINI3", "VTSBW=10/"))):
        members = {}
        for n in range(5):
            members[f"{name}/{inner}pack{n + 1}.xml"] = RFUAV_XML.format(name).encode()
            for second, piece in zip((9, 10), np.split(samples(drone, n), 2), strict=True):
                members[f"{name}/{inner}pack{n + 1}_{second}-{second + 1}s.iq"] = piece.tobytes()
        files |= {f"{name}.rar": rar(members)} if packed else members
    return files


def radioml_arrays():
    """Five frames each of BPSK and of FM, at 20 and at 30 dB."""
    rng, rows = np.random.default_rng(0), [(c, snr_db) for c in (3, 21) for snr_db in (20, 30) for _ in range(5)]
    frames = []
    for column, snr_db in rows:
        fm = np.exp(0.02j * np.cumsum(np.convolve(rng.normal(size=1024), np.hanning(32), "same")))
        frames.append(sim.fdl_window("bpsk" if column == 3 else "noise", snr_db, rng)[:1024])
        frames[-1] += (column == 21) * 10 ** (snr_db / 20) * fm
    columns, snrs_db = np.transpose(rows)
    x = np.array(frames, np.complex64).view(np.float32).reshape(-1, 1024, 2)
    return {"X": x, "Y": np.eye(24, dtype=int)[columns], "Z": snrs_db[:, None]}


def radioml(packed=False, **changes):
    files = {
        "2018.01/classes.txt": b"classes = ['32PSK',",
        "2018.01/GOLD_XYZ_OSC.0001_1024.hdf5": hdf5(radioml_arrays() | changes),
    }
    return {"2018.01.OSC.0001_1024x2M.h5.tar.gz": gzip.compress(tar(files), 1)} if packed else files
