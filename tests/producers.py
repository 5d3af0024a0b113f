"""One scene at 250 kS/s and 433.92 MHz, as each SDR program would write it."""

import bz2
import gzip
import io
import json
import lzma
import struct
import tarfile
import zipfile
import zlib

import h5py
import numpy as np
import scipy.io
import zstandard

CENTER_HZ = 433_920_000


def encode(samples, dtype):
    """I and Q in turn, from samples of full scale 1."""
    values, dtype = np.asarray(samples, np.complex64).view(np.float32).astype(float), np.dtype(dtype)
    half = 2 ** (8 * dtype.itemsize - 1)
    counts = {"f": values, "i": np.round(values * half), "u": np.round((values + 1) * (half - 0.5))}[dtype.kind]
    return counts.astype(dtype).tobytes()


def chunk(name, content):
    return name + struct.pack("<I", len(content)) + content + bytes(len(content) % 2)


def wav(data, bits=16, encoding=1, channels=2, stated=None, before=b"", after=b"", magic=b"RIFF"):
    frame = channels * bits // 8
    body = b"WAVE" + chunk(b"fmt ", struct.pack("<HHIIHH", encoding, channels, 250_000, 250_000 * frame, frame, bits))
    body += before + b"data" + struct.pack("<I", len(data) if stated is None else stated) + data + after
    return magic + struct.pack("<I", len(body)) + body


def binary_auxi(center_hz):
    return chunk(b"auxi", struct.pack("<8H", 2020, 9, 1, 7, 18, 40, 33, 0) * 2 + struct.pack("<I128x", int(center_hz)))


def meta(datatype="ci16_le", captures=({"core:sample_start": 0, "core:frequency": CENTER_HZ},), **keys):
    stated = {f"core:{key}": value for key, value in {"datatype": datatype, "sample_rate": 250e3, **keys}.items()}
    return json.dumps({"global": stated, "captures": captures}).encode()


def tar(files):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return out.getvalue()


def zipped(files):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return out.getvalue()


def npy(array):
    np.save(out := io.BytesIO(), array)
    return out.getvalue()


def cs12(samples):
    """As SoapySDR packs it: 24 bits, little-endian, with I in the low 12."""
    i, q = (np.round(part * 2048).astype(int) & 0xFFF for part in (samples.real, samples.imag))
    return b"".join(int(word).to_bytes(3, "little") for word in i | q << 12)


def sdriq(samples, bits):
    header = struct.pack("<IQQII", 250_000, CENTER_HZ, 1_700_000_000_000, bits, 0)
    counts = np.round(np.asarray(samples, np.complex64).view(np.float32) * 2 ** (bits - 1))
    return header + struct.pack("<I", zlib.crc32(header)) + counts.astype("<i2" if bits == 16 else "<i4").tobytes()


def gnuradio_header(data_bytes, time_s=0.0, center_hz=CENTER_HZ, rate_hz=250e3, kind=5, size=8, link=b"\x09"):
    def dictionary(**values):
        pairs = (link + struct.pack(">BBH", 7, 2, len(key)) + key.encode() + value for key, value in values.items())
        return b"".join(pairs) + b"\x06"

    tags = dictionary(rx_freq=struct.pack(">Bd", 4, center_hz))
    fixed = dictionary(
        strt=struct.pack(">BQ", 11, 149 + len(tags)),
        bytes=struct.pack(">BQ", 11, data_bytes),
        rx_rate=struct.pack(">Bd", 4, rate_hz),
        rx_time=struct.pack(">BIBQBd", 12, 2, 11, int(time_s), 4, time_s % 1),
        cplx=b"\0",
        type=struct.pack(">Bi", 3, kind),
        size=struct.pack(">Bi", 3, size),
        version=struct.pack(">Bi", 3, 0),
    )
    return fixed + tags


def mat(compressed=False, **variables):
    scipy.io.savemat(out := io.BytesIO(), variables, do_compression=compressed)
    return out.getvalue()


def hdf5(arrays, attributes=(), **options):
    with h5py.File(out := io.BytesIO(), "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **(options if np.ndim(values) else {}))
        file.attrs.update(attributes)
    return out.getvalue()


def mat_7_3(**variables):
    """As MATLAB writes it: a text header, reversed axes, and complex numbers as pairs."""
    with h5py.File(out := io.BytesIO(), "w", userblock_size=512) as file:
        for name, value in variables.items():
            values = np.atleast_2d(value).T
            if np.iscomplexobj(values):
                values = values.astype("c16", order="C").view([("real", "f8"), ("imag", "f8")])
            file.create_dataset(name, data=values, compression="gzip").attrs["MATLAB_class"] = np.bytes_("double")
    return b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + out.getvalue()[128:]


def forms_that_need_no_flags(samples):
    """For each form, its files by name. The first is the one that a folder's scan names."""
    u8, i8, u16, i16, i32, f32 = (encode(samples, dtype) for dtype in ("u1", "i1", "<u2", "<i2", "<i4", "<f4"))
    urh, gamut = "HackRF-20200101_120000-433_92MHz-250KSps-2MHz", "gamutrf_recording_1700000000_433920000Hz_250000sps"
    stamp, plus = "20190521_170204Z", "baseband_433920000Hz_17-02-04_21-05-2019.wav"
    text = b"sample_rate=250000\r\ncenter_frequency=433920000\r\n"
    xml = (
        '<?xml version="1.0" encoding="UTF-8"?>\n<SignalHoundIQFile Version="1.0"><DataType>Complex {}</DataType>'
        "<CenterFrequency>433920000.000</CenterFrequency><SampleRate>250000</SampleRate></SignalHoundIQFile>"
    )
    console = '<?xml version="1.0"?><SDR-XML-Root><Definition RadioCenterFreq="433920000"/></SDR-XML-Root>\r\n\0'
    ds64 = chunk(b"ds64", struct.pack("<QQQI", 0, len(i16), len(samples), 0))
    pair, notes = {"é/é.sigmf-data": i16, "é/._é.sigmf-meta": b"x", "é/é.sigmf-meta": meta()}, chunk(b"LIST", b"INFO")
    captures = [{"core:sample_start": n, "core:header_bytes": 7, "core:frequency": CENTER_HZ} for n in (0, 1000)]
    return [
        {"g001_433.92M_250k.cu8": u8},
        {"G001_433.92M_250K.CS8": i8},
        {"a_433.92M_250k.cs32": i32},
        {"a_433.92M_250k.fc64": encode(samples, "<f8")},
        {"a_433.92M_250k.cfile.gz": gzip.compress(f32, 1)},
        {"a_433.92M_250k.cu8.xz": lzma.compress(u8, preset=0)},
        {"a_433.92M_250k.cu8.BZ2": bz2.compress(u8)},
        {"a_433.92M_250k.npy": npy(samples.astype(">c16"))},
        {"a_433.92M_250k.npy": npy(np.frombuffer(i16, "<i2").reshape(-1, 2))},
        {"gqrx_20200101_120000_433920000_250000_fc.raw": f32},
        {"BBD_0001.C16": i16, "BBD_0001.TXT": text},
        {"bbd_0001.c8": i8, "bbd_0001.txt": text.decode().encode("utf-8-sig")},
        {f"{urh}.complex16s": i8},
        {f"{urh}.complex32u": u16},
        {"RTL-SDR-433_92MHz-250KSps.complex": f32},
        {f"{gamut}.s16.zst": zstandard.compress(i16[:1001]) + zstandard.compress(i16[1001:])},
        {f"{gamut}.ci16.gz": gzip.compress(i16, 1)},
        {f"{gamut}.raw": f32},
        {"pack1_0-1s.iq": f32, "pack1.xml": xml.format("Float").encode()},
        {"IQREC.iq": i16, "IQREC.xml": xml.format("Short").encode("utf-8-sig")},
        {f"SDRSharp_{stamp}_433920000Hz_IQ.wav": wav(i16, after=notes)},
        {f"HDSDR_{stamp}_433920kHz_RF.wav": wav(f32, 32, 3)},
        {f"SDRuno_{stamp}_433920kHz.wav": wav(i16, before=binary_auxi(CENTER_HZ))},
        {"SDRconnect_IQ_20250214_122829_433920000HZ.WAV": wav(i16, stated=2**32 - 1)},
        {"console.wav": wav(i16, before=chunk(b"auxi", console.encode("utf-16-le")))},
        {plus: wav(i32 + b"cut", 32, stated=0)},
        {f"HackRF_{stamp}_433920kHz_IQ.wav": wav(u8, 8)},
        {"angel_2021-01-01T12_00_00_123.wav": wav(i16, after=binary_auxi(CENTER_HZ))},
        {"satdump_433920000Hz.wav": wav(i16, stated=2**32 - 1, before=ds64, after=notes, magic=b"RF64")},
        {f"{plus}.gz": gzip.compress(wav(i16), 1)},
        {"a.sigmf-meta": meta("cf32_be"), "a.sigmf-data": encode(samples, ">f4")},
        {"a.SIGMF-META": meta("CI16"), "a.sigmf-data": i16},
        {"a.sigmf-meta": meta(), "a.sigmf-data.zst": zstandard.compress(i16)},
        {
            "a.bin": b"header:" + i16[:4000] + b"header:" + i16[4000:] + b"end",
            "a.sigmf-meta": meta(captures=captures, dataset="a.bin", trailing_bytes=3),
        },
        {"a.sigmf-data.sigmf-meta": meta(), "a.sigmf-data": i16},
        {"a_433.92M_250k.cs12": cs12(samples)},
        {"2026-03-04_10-20-30_250000SPS_433920000Hz.s16": i16},
        {"2026-03-04_10-20-30-123_250000SPS_433920000Hz.cf32": f32},
        {"sigdigger_20260304_102030Z_250000_433920000_float32_iq.raw": f32},
        {"2016-05-04-12-00-00_hackrf_433920000Hz_250000Sps.iq": i8},
        {"20200101T120000Z_433920000_roof_iq.wav": wav(i16)},
        {"a.sdriq": sdriq(samples, 16)},
        {"b.sdriq": sdriq(samples, 24)},
        {"a.dat": gnuradio_header(8000) + f32[:8000] + gnuradio_header(len(f32) - 8000, 0.004) + f32[8000:]},
        {"crashed.dat": gnuradio_header(0, kind=1, size=4, link=b"\x07") + i16},
        {"b.dat": f32, "b.dat.hdr": gnuradio_header(8000) + gnuradio_header(0, 0.004)},
        {"a.mat": mat(iq=samples.astype("c8"), Fs=250e3, fc=CENTER_HZ, note="é", t=np.arange(len(samples)) / 250e3)},
        {"vsa.mat": mat(True, Y=samples[:, None], XDelta=4e-6, InputCenter=CENTER_HZ)},
        {"b.mat": mat_7_3(x=samples, sample_rate=250e3, center_frequency=CENTER_HZ)},
        {"a.h5": hdf5({"rx/iq": samples}, {"sample_rate": 250e3, "center_freq": CENTER_HZ}, chunks=(500,))},
        {"a.sigmf": tar(pair)},
        {"a.SIGMF.GZ": gzip.compress(tar(pair), 1)},
        {"a.sigmf.xz": lzma.compress(tar(pair), preset=0)},
        {"a.sigmf.zip": zipped(pair)},
    ]


def write_files(folder, files):
    """Returns the first."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder / next(iter(files))


def flaw_kinds(recording):
    return [flaw.kind for flaw in recording.flaws]
