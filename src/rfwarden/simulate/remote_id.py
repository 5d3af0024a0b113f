"""Remote ID transmitters: the messages of ASTM F3411, in Bluetooth advertisements and Wi-Fi frames."""

import math
import struct
from collections.abc import Callable
from functools import partial

import numpy as np

from rfwarden.identity.remote_id import bluetooth, dsss, frames, ofdm
from rfwarden.identity.remote_id.coding import SCRAMBLER, Bits, to_bits
from rfwarden.simulate.flight import BroadcastKind, Flight, Recorded, Sender
from rfwarden.simulate.links.wifi import BARKER, WifiDsss, WifiOfdm, training_fields
from rfwarden.simulate.waveforms.fm import Fsk
from rfwarden.simulate.waveforms.linear import pulse, pulse_train
from rfwarden.simulate.waveforms.ofdm import modulate

_VERSION = 2
_SERIAL_OF_MULTIROTOR, _AIRBORNE, _LIVE_POSITION = 0x12, 0x20, 1
_FINE_SPEED_M_S = 63.75  # above this, speed has coarser steps
_UNKNOWN_TIME = 0xFFFF

_ADVERTISING_HZ = {2402e6: 37, 2426e6: 38, 2480e6: 39}
_SECONDARY_HZ = {2404e6 + 2e6 * (index + (index > 10)): index for index in range(37)}
_WIFI_2400_HZ = tuple(2407e6 + 5e6 * channel for channel in range(1, 14))
_WIFI_5800_HZ = tuple(5000e6 + 5e6 * channel for channel in range(149, 166, 4))
_RANDOM_ADDRESS, _NONCONNECTABLE = 0x40, 2
_RAMP_SYMBOLS = 2  # of bare carrier, before and after a Bluetooth packet
_DSSS_SCRAMBLER = 0b0011011  # its last seven outputs at the start of a long preamble, the newest lowest


def messages(flight: Flight) -> list[bytes]:
    """Return the flight's Basic ID, Location and System messages."""

    def degrees(*values: float) -> bytes:
        return struct.pack("<ii", *(round(value * frames.UNITS_PER_DEGREE) for value in values))

    west, track = divmod(round(math.degrees(math.atan2(flight.east_m_s, flight.north_m_s))) % 360, 180)
    speed_m_s = math.hypot(flight.north_m_s, flight.east_m_s)
    is_fast = speed_m_s > _FINE_SPEED_M_S
    speed = min(round((speed_m_s - _FINE_SPEED_M_S) / 0.75), 254) if is_fast else round(speed_m_s / 0.25)
    bodies = {
        frames.BASIC_ID: bytes([_SERIAL_OF_MULTIROTOR]) + flight.serial.encode("ascii"),
        frames.LOCATION: bytes([_AIRBORNE | west << 1 | is_fast, track, speed, 0])
        + degrees(flight.latitude, flight.longitude)
        + struct.pack("<4xH2xH", round(2 * (flight.height_m + 1000)), _UNKNOWN_TIME),
        frames.SYSTEM: bytes([_LIVE_POSITION]) + degrees(flight.operator_latitude, flight.operator_longitude) + b"\1",
    }
    return [(bytes([kind << 4 | _VERSION]) + body).ljust(frames.MESSAGE_BYTES, b"\0") for kind, body in bodies.items()]


def _counted_pack(flight: Flight, number: int) -> bytes:
    packed = messages(flight)
    return bytes([number % 256, frames.PACK << 4 | _VERSION, frames.MESSAGE_BYTES, len(packed)]) + b"".join(packed)


def _with_length(data: bytes, length_bytes: int = 1) -> bytes:
    return len(data).to_bytes(length_bytes, "little") + data


def legacy_pdu(flight: Flight, number: int, address: bytes) -> bytes:
    """Return an ADV_NONCONN_IND with its CRC. It holds one of the flight's messages, each in turn."""
    counter, which = divmod(number, 3)
    element = _with_length(frames.SERVICE_DATA + bytes([counter % 256]) + messages(flight)[which])
    return frames.BLUETOOTH_CRC.appended(bytes([_RANDOM_ADDRESS | _NONCONNECTABLE]) + _with_length(address + element))


def extended_pdu(flight: Flight, number: int, address: bytes) -> bytes:
    """Return an AUX_ADV_IND with its CRC. Its header has the address and an ADI, and it holds a pack."""
    header = _with_length(b"\x09" + address + struct.pack("<H", number % 4096))
    payload = header + _with_length(frames.SERVICE_DATA + _counted_pack(flight, number))
    return frames.BLUETOOTH_CRC.appended(bytes([_RANDOM_ADDRESS | frames.EXTENDED_PDU]) + _with_length(payload))


def _management_frame(kind: int, to: bytes, address: bytes, network: bytes, number: int, body: bytes) -> bytes:
    header = bytes([kind, 0, 0, 0]) + to + address + network + struct.pack("<H", number % 4096 << 4)
    return frames.WIFI_CRC.appended(header + body)


def beacon_frame(flight: Flight, number: int, address: bytes) -> bytes:
    """Return a beacon with its FCS. It has an SSID, the rates, and the vendor element with a pack."""
    elements = {0: b"RID", 1: b"\x82\x8c", frames.VENDOR_TAG: frames.ASTM_VENDOR + _counted_pack(flight, number)}
    body = struct.pack("<QHH", number * 102_400, 100, 0x0421)
    body += b"".join(bytes([tag]) + _with_length(value) for tag, value in elements.items())
    return _management_frame(frames.BEACON, b"\xff" * 6, address, address, number, body)


def nan_frame(flight: Flight, number: int, address: bytes) -> bytes:
    """Return a NAN service discovery frame with its FCS."""
    descriptor = frames.NAN_SERVICE + b"\x01\x00\x10" + _with_length(_counted_pack(flight, number))
    body = frames.NAN_ACTION + bytes([frames.NAN_DESCRIPTOR]) + _with_length(descriptor, 2)
    network, cluster = bytes.fromhex("516f9a010000"), bytes.fromhex("506f9a0100ff")
    return _management_frame(frames.ACTION, network, address, cluster, number, body)


def bluetooth_waveform(pdu: bytes, channel_index: int, spreading: int = 1, index: float = 0.5) -> Recorded:
    """Return an advertising PDU on LE 1M, or with a `spreading` of 2 or 8 on LE Coded. `index` is the modulation's."""
    whitened = to_bits(pdu) ^ bluetooth.whitening(channel_index, 8 * len(pdu))
    if spreading == 1:
        fields = [bluetooth.PREAMBLE, bluetooth.ACCESS_ADDRESS, whitened]
    else:
        coded = bluetooth.CODE.encode(np.pad(whitened, (0, bluetooth.TAIL_BITS)))
        fields = [bluetooth.CODED_PREAMBLE, bluetooth.spread(bluetooth.first_block(spreading))]
        fields.append(bluetooth.spread(coded) if spreading == 8 else coded)
    symbols = np.pad(2 * np.concatenate(fields).astype(int) - 1, _RAMP_SYMBOLS)
    fsk = Fsk(1 / bluetooth.SYMBOL_S, index, 0.5, preamble=(*symbols.tolist(), *(0,) * _RAMP_SYMBOLS))
    samples = next(fsk.chunks(np.random.default_rng(0), 0))[: len(symbols) * fsk.samples_per_symbol]
    return Recorded(samples, fsk.rate_hz, fsk.bandwidth_hz)


def dsss_waveform(frame: bytes) -> Recorded:
    """Return a frame at 1 Mb/s, with the long preamble."""
    header = dsss.HEADER_CRC.appended(struct.pack("<BBH", dsss.ONE_MEGABIT, 0, 8 * len(frame)))
    register, flips = _DSSS_SCRAMBLER, []
    for bit in to_bits(b"\xff" * (dsss.SYNC_BITS // 8) + dsss.START_OF_FRAME + header + frame).tolist():
        flips.append((bit ^ register >> 3 ^ register >> 6) & 1)
        register = (register << 1 | flips[-1]) & 0x7F
    chips = np.outer(1 - 2 * (np.cumsum(flips) % 2), BARKER).astype(np.complex64).ravel()
    radio = WifiDsss()
    samples = np.concatenate(list(pulse_train([chips], pulse(radio.shape, radio.shape_parameter, 3), 3)))
    return Recorded(samples, radio.rate_hz, radio.bandwidth_hz)


def signal_field(rate: int, frame_bytes: int) -> Bits:
    """Return the 24 bits of an OFDM frame's SIGNAL."""
    field = rate | frame_bytes << 5
    return to_bits((field | field.bit_count() % 2 << 17).to_bytes(3, "little"))


def ofdm_waveform(frame: bytes) -> Recorded:
    """Return a frame at 6 Mb/s. Its FCS chooses the scrambler's state."""
    count, end = ofdm.data_symbols(len(frame)) * ofdm.SYMBOL_BITS, ofdm.SERVICE_BITS + 8 * len(frame)
    data = np.pad(to_bits(frame), (ofdm.SERVICE_BITS, count - end)) ^ np.resize(np.roll(SCRAMBLER, frame[-1]), count)
    data[end : end + ofdm.TAIL_BITS] = 0
    coded = ofdm.CODE.encode(np.append(signal_field(ofdm.SIX_MEGABITS, len(frame)), data))
    short, long, legacy = training_fields()
    symbols, dc = np.zeros((len(coded) // len(ofdm.DATA_CARRIERS), len(short)), np.complex64), len(short) // 2
    symbols[:, dc + ofdm.DATA_CARRIERS] = 2.0 * coded.reshape(len(symbols), -1) - 1
    symbols[:, dc + ofdm.PILOTS] = np.outer(np.resize(ofdm.PILOT_POLARITY, len(symbols)), ofdm.PILOT_SIGNS)
    radio, grid = WifiOfdm(), np.vstack([short, short, long * legacy, long * legacy, symbols])
    samples = modulate(grid, 128, [64, 0, 64, 0] + [32] * len(symbols), radio.taper)
    return Recorded(samples, radio.rate_hz, radio.bandwidth_hz)


_Frame = Callable[[Flight, int, bytes], bytes]


def _bluetooth(pdu: _Frame, spreading: int, rng: np.random.Generator, flight: Flight) -> Sender:
    address, index = rng.bytes(5) + b"\xc0", rng.uniform(0.45, 0.55)

    def send(number: int, time_s: float, channel_hz: float) -> tuple[Recorded, float]:
        channel_index = (_ADVERTISING_HZ | _SECONDARY_HZ)[channel_hz]
        waveform = bluetooth_waveform(pdu(flight.at(time_s), number, address), channel_index, spreading, index)
        return waveform, waveform.duration_s

    return send


def _wifi(frame: _Frame, modulated: Callable[[bytes], Recorded], rng: np.random.Generator, flight: Flight) -> Sender:
    address = b"\x02" + rng.bytes(5)

    def send(number: int, time_s: float, _: float) -> tuple[Recorded, float]:
        waveform = modulated(frame(flight.at(time_s), number, address))
        return waveform, waveform.duration_s

    return send


_KINDS = {
    "bluetooth-legacy": ("Bluetooth legacy advertising", _ADVERTISING_HZ, 0.05, partial(_bluetooth, legacy_pdu, 1)),
    "bluetooth-extended": ("Bluetooth 5 on LE 1M", _SECONDARY_HZ, 0.2, partial(_bluetooth, extended_pdu, 1)),
    "bluetooth-s2": ("Bluetooth 5 long range, S=2", _SECONDARY_HZ, 0.2, partial(_bluetooth, extended_pdu, 2)),
    "bluetooth-s8": ("Bluetooth 5 long range, S=8", _SECONDARY_HZ, 0.2, partial(_bluetooth, extended_pdu, 8)),
    "beacon-dsss": ("Wi-Fi beacons at 1 Mb/s", _WIFI_2400_HZ, 0.1024, partial(_wifi, beacon_frame, dsss_waveform)),
    "nan-dsss": ("Wi-Fi NAN at 1 Mb/s", _WIFI_2400_HZ, 0.2, partial(_wifi, nan_frame, dsss_waveform)),
    "beacon-ofdm": (
        "Wi-Fi beacons at 6 Mb/s",
        _WIFI_2400_HZ + _WIFI_5800_HZ,
        0.1024,
        partial(_wifi, beacon_frame, ofdm_waveform),
    ),
    "nan-ofdm": ("Wi-Fi NAN at 6 Mb/s", _WIFI_2400_HZ + _WIFI_5800_HZ, 0.2, partial(_wifi, nan_frame, ofdm_waveform)),
}
KINDS = {
    name: BroadcastKind(f"Remote ID by {transport}", tuple(channels_hz), period_s, send)
    for name, (transport, channels_hz, period_s, send) in _KINDS.items()
}
