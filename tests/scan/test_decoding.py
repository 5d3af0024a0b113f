import json
import os
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import signal
from typer.testing import CliRunner
from waves import add_burst, noise

from rfwarden import simulate as sim
from rfwarden.cli import app
from rfwarden.core.errors import InputError
from rfwarden.dsp.buffer import SampleBuffer
from rfwarden.dsp.bursts import Burst, BurstSegment
from rfwarden.dsp.detect.spectrogram import stride_samples
from rfwarden.dsp.features.front_end import WINDOW_SAMPLES, WindowFrontEnd
from rfwarden.identity import Identity, Source
from rfwarden.identity.decoder import Packet
from rfwarden.identity.droneid.frame import position_frame
from rfwarden.model.recogniser import Verdict, bundled_recogniser
from rfwarden.recordings import Overrides, open_recording
from rfwarden.scan.decoding import DECODERS, Decoding
from rfwarden.scan.engine import Found, Pool
from rfwarden.scan.inference import Inference
from rfwarden.scan.pipeline import Stream, run_engine, scan_stream
from rfwarden.simulate import remote_id as rid
from rfwarden.simulate.links.dji import drone_id_burst

RATE_HZ = 20e6
LONG = 420_000  # samples: too many for the exhaustive search


def send(samples, first, serial="A1", snr_db=10, offset_hz=2e6, symbols=9, clock=1.0):
    """Add a DroneID burst to noise of unit power."""
    waveform = drone_id_burst(position_frame(0, serial, (51.4, 7.2), 30, (51.3, 7.1)), symbols)
    packet = sim.Packet(0, waveform.duration_s / clock, 0, "", replace(waveform, rate_hz=waveform.rate_hz * clock), 0)
    burst = packet.samples(RATE_HZ, offset_hz)
    samples[first : first + len(burst)] += burst * np.float32((10 ** (snr_db / 10) * 9e6 / RATE_HZ) ** 0.5)
    return samples


def decoded(samples, rate_hz=RATE_HZ, recogniser=None):
    stream = Stream([samples.astype(np.complex64)], rate_hz)
    return [each for each in scan_stream(stream, recogniser or bundled_recogniser(), DECODERS) if each.identity]


def identify(samples, boxes, stage=None, pressure=None):
    """Return the bursts that the stage makes of these boxes, each with its serial."""
    segments = [BurstSegment(box, samples, RATE_HZ, 1.0) for box in boxes]
    found = Found(segments, 0.0, None, 0.1, 0.1, 0.1, SampleBuffer(samples), RATE_HZ)
    found, identities = (stage or Decoding()).identify(found, Pool(), pressure)
    return [(each.burst, place in identities and identities[place].serial) for place, each in enumerate(found.segments)]


@pytest.mark.parametrize("symbols", [9, 8])
@pytest.mark.parametrize("swapped", [False, True])
def test_faint_bursts_decode_at_any_offset_with_a_wrong_clock(symbols, swapped):
    samples, rng = noise(600_000), np.random.default_rng(0)
    for number in range(6):
        offset_hz, clock = rng.uniform(-4e6, 4e6), 1 + rng.choice([-50e-6, 50e-6])
        send(samples, 50_000 + 90_001 * number, f"S{number}", -0.5, offset_hz, symbols, clock)
    found = decoded(samples.conj() if swapped else samples)
    assert [(each.identity.serial, each.drone) for each in found] == [(f"S{number}", True) for number in range(6)]


@pytest.mark.parametrize("harm", ["echo", "narrow interferer", "brief interferer", "DC"])
def test_a_burst_decodes_through(harm):
    samples = send(np.zeros(LONG, np.complex64), 100_000, snr_db=6)
    if harm == "echo":
        samples += 0.8 * np.roll(samples, 40)
    elif harm == "narrow interferer":
        add_burst(samples, 99_000, 15_000, 0.15, 0.04, 30)
    elif harm == "brief interferer":
        add_burst(samples, 109_500, 1_500, 0.1, 0.7, 30)
    box = Burst(5e-3, 643e-6, 2e6, 9e6, 6)
    assert identify(samples + noise(LONG) + 30 * (harm == "DC"), [box]) == [(box, "A1")]


@pytest.mark.parametrize(
    "boxes",
    [
        [Burst(5e-3, 120e-6, 2e6, 9e6, 5), Burst(5.5e-3, 140e-6, 2e6, 8e6, 5)],
        [Burst(5e-3, 640e-6, -1.9e6, 1e6, 5), Burst(5e-3, 640e-6, 5.7e6, 1.5e6, 5)],
    ],
    ids=["in time", "in frequency"],
)
def test_fragments_become_one_whole_burst_and_leave_a_narrow_neighbour(boxes):
    neighbour = Burst(5.2e-3, 200e-6, 3e6, 1e6, 20)
    (whole, serial), other = identify(send(noise(LONG), 100_000), [*boxes, neighbour])
    assert whole.iou(Burst(5e-3, 643.2e-6, 2e6, 9.015e6, 0)) > 0.99 and whole.snr_db == pytest.approx(10, abs=1)
    assert (serial, other) == ("A1", (neighbour, False))


def test_fragments_in_two_strides_give_one_burst():
    samples, stage = send(noise(LONG), 100_000), Decoding()
    assert len(identify(samples, [Burst(5e-3, 200e-6, 2e6, 9e6, 5)], stage)) == 1
    assert identify(samples, [Burst(5.4e-3, 200e-6, 2e6, 9e6, 5)], stage) == []


def test_a_box_that_merges_two_drones_gives_both():
    samples = send(send(noise(LONG), 100_000, symbols=8), 111_500, "B2")
    found = [(each.duration_s, serial) for each, serial in identify(samples, [Burst(5e-3, 1.22e-3, 2e6, 9e6, 10)])]
    assert [(round(length_s * 1e6), serial) for length_s, serial in found if serial] == [(572, "A1"), (643, "B2")]


def test_a_burst_across_strides_and_blocks_is_decoded_once_in_each_run():
    first = stride_samples(RATE_HZ) - 6_000
    samples = send(noise(first + 100_000), first)
    stream = Stream(np.array_split(np.tile(samples, 2), 300), RATE_HZ, breaks=[len(samples)])
    starts_s = [each.burst.start_s for each in scan_stream(stream, bundled_recogniser(), DECODERS) if each.identity]
    assert starts_s == pytest.approx([first / RATE_HZ, (len(samples) + first) / RATE_HZ], abs=2e-5)


def test_a_capture_that_is_cut_to_the_burst_is_decoded_at_its_level():
    (found,) = decoded(send(noise(13_000), 50, snr_db=3, offset_hz=-4e6))
    assert (found.burst.snr_db, found.power_dbfs) == pytest.approx((3, 3 + 10 * np.log10(9 / 20)), abs=1)


def test_captures_that_are_cut_to_their_bursts_are_decoded_across_tunings():
    captures = [send(noise(13_000), 50, f"S{number}") for number in range(3)]
    stream = Stream(captures, RATE_HZ, breaks=[13_000, 26_000], tunings=[2414.5e6, 2429.5e6, 2414.5e6])
    found = scan_stream(stream, bundled_recogniser(), DECODERS)
    assert [each.identity.serial for each in found if each.identity] == ["S0", "S1", "S2"]


def test_a_sweep_is_decoded_without_searching_each_dwell_whole():
    dwell, searched = 200_000, []
    spy = SimpleNamespace(least_rate_hz=0, fits=lambda _: False, decode=lambda each: searched.append(each) or [])
    samples = send(noise(6 * dwell), 4 * dwell + 90_000)
    stream = Stream([samples], RATE_HZ, breaks=range(dwell, 6 * dwell, dwell), tunings=[2410e6, 2430e6] * 3)
    found = scan_stream(stream, bundled_recogniser(), (*DECODERS, spy))
    assert [each.identity.serial for each in found if each.identity] == ["A1"]
    assert len(searched) == 1  # the first, which is all that is known of the recording then


FLIGHT = sim.Flight("RID1")
REMOTE_IDS = {
    "legacy": lambda: rid.bluetooth_waveform(rid.legacy_pdu(FLIGHT, 0, bytes(6)), 37),
    "long range": lambda: rid.bluetooth_waveform(rid.extended_pdu(FLIGHT, 0, bytes(6)), 9, 8),
    "dsss": lambda: rid.dsss_waveform(rid.nan_frame(FLIGHT, 0, bytes(6))),
    "ofdm": lambda: rid.ofdm_waveform(rid.nan_frame(FLIGHT, 0, bytes(6))),
}


def remote_id(kind, rate_hz, offset_hz):
    waveform = REMOTE_IDS[kind]()
    return sim.Packet(0, waveform.duration_s, 0, "", waveform, 0).samples(rate_hz, offset_hz)


@pytest.mark.parametrize(
    ("kind", "rate_hz", "offset_hz"),
    [("legacy", 40e6, -9e6), ("long range", 4e6, 0.6e6), ("dsss", 11e6, 0), ("ofdm", 22e6, 0), ("ofdm", 40e6, 8e6)],
)
@pytest.mark.parametrize(("margin_s", "noise_level"), [(0, 0), (0, 0.1), (20e-6, 0), (3e-3, 0), (30e-3, 0)])
def test_a_lone_remote_id_packet_decodes_with_little_margin_or_no_noise(
    kind, rate_hz, offset_hz, margin_s, noise_level
):
    samples = np.pad(remote_id(kind, rate_hz, offset_hz), round(margin_s * rate_hz))
    (found,) = decoded(samples + noise_level * noise(len(samples)) if noise_level else samples, rate_hz)
    assert found.identity.serial == "RID1"
    assert found.burst.start_s == pytest.approx(margin_s, abs=70e-6)
    assert found.burst.offset_hz == pytest.approx(offset_hz, abs=1.5e6)


@pytest.mark.parametrize(("margin_s", "noise_level"), [(0, 0), (0, 0.1), (3e-3, 0)])
def test_the_longest_packet_decodes_alone_after_each_retune(margin_s, noise_level):
    samples = np.pad(remote_id("long range", 4e6, 0.6e6), round(margin_s * 4e6))
    samples = (samples + noise_level * noise(len(samples))).astype(np.complex64)
    stream = Stream([samples] * 3, 4e6, breaks=[len(samples), 2 * len(samples)], tunings=[2422e6, 2422.1e6, 2422e6])
    found = scan_stream(stream, bundled_recogniser(), DECODERS)
    assert [each.identity.serial for each in found if each.identity] == ["RID1"] * 3


def test_a_packet_and_its_image_are_one_burst():
    strong = send(np.zeros(LONG, np.complex64), 100_000, snr_db=40, offset_hz=5e6)
    image, box = (Burst(5e-3, 643e-6, offset_hz, 9e6, snr_db) for offset_hz, snr_db in ((-5e6, 15), (5e6, 40)))
    samples = strong + 0.05 * strong.conj() + noise(LONG)
    assert identify(samples, [image]) == [(image, "A1")]
    assert identify(samples, [image, box]) == [(box, "A1")]


def test_a_burst_is_decoded_beside_longer_and_stronger_video():
    samples = send(noise(LONG), 130_000, snr_db=11, offset_hz=5e6)
    add_burst(samples, 100_000, 70_000, -0.24, 0.45, 22)
    assert [each.identity.serial for each in decoded(samples)] == ["A1"]


def test_half_of_the_bursts_are_found_on_analogue_video_that_is_10_db_stronger():
    video = sim.tuned(sim.LINKS["fpv-analog"].draw(np.random.default_rng(1)), 5776e6)
    samples, piece = sim.Scene(RATE_HZ, 5776e6, 0.022, (sim.Source(video, 25),)).samples(), Burst(0, 0.022, 0, 7e6, 25)
    sent = [send(samples.copy(), 30_000 + 51_001 * k, "A1", 15, k * 1e6 - 2e6) for k in range(8)]
    assert sum(serial == "A1" for each in sent for _, serial in identify(each, [piece])) >= 4


class EveryTenth:
    """A decoder that finds a packet in any box that starts at a multiple of 10 ms."""

    least_rate_hz = 0

    def fits(self, box):
        return round(box.start_s * 1e3) % 10 == 0

    def decode(self, candidate):
        return [Packet(Identity(Source.REMOTE_ID_WIFI, "W"), candidate.box)]


def test_the_quick_look_hides_no_packet():
    rng = np.random.default_rng(0)
    samples, _ = sim.single_burst(sim.LINKS["wifi"].draw(rng, "ofdm"), rng, 40e6, 20, offset_hz=0, margin_s=2e-3)
    wifi = max((each for found in Stream([samples], 40e6).segments() for each in found), key=lambda s: s.burst.energy)
    segments = [replace(wifi, burst=replace(wifi.burst, start_s=k / 1e3, duration_s=5e-4)) for k in range(120)]
    stage = Inference(bundled_recogniser(), decoders=[EveryTenth()])
    found = [each for each, _ in stage.detections(Found(segments, 0.0, None, 0.12, 0.12), Pool())]
    assert [each.burst.start_s for each in found if each.identity and each.drone] == [k / 100 for k in range(12)]
    assert {each.verdict.label for each in found if each.identity} == {"remote-id"}
    assert any(each.features is None for each in found)


def test_an_overloaded_sensor_sheds_a_flood_and_still_decodes_a_newcomer():
    samples, stage = send(noise(LONG), 100_000), Decoding()
    flood, beacon = [Burst(k / 1e4, 376e-6, -8e6, 1e6, 30) for k in range(40)], Burst(5e-3, 643e-6, 2e6, 9e6, 10)
    identify(samples, flood, stage, pressure=1.0)
    assert stage.shed_boxes == 39
    assert identify(samples, [*flood, beacon], stage, pressure=1.0)[-1] == (beacon, "A1")


def test_dji_links_with_random_payloads_give_no_identity_and_nor_does_a_bare_match():
    rng = np.random.default_rng(0)
    for label, mode in (("dji-droneid", "9-symbol"), ("dji-ocusync", "downlink-9")):
        assert not decoded(sim.single_burst(sim.LINKS[label].draw(rng, mode), rng, RATE_HZ, 20, offset_hz=0)[0])
    stream = Stream([send(noise(LONG), 100_000)], RATE_HZ)
    assert {each.identity for each in scan_stream(stream, bundled_recogniser())} == {None}


def test_a_model_of_the_papers_recipe_has_the_identity_in_one_window():
    model = bundled_recogniser().model
    manifest = model.manifest.model_copy(update={"front_end": WindowFrontEnd(sample_rate_hz=RATE_HZ)})
    recogniser = SimpleNamespace(
        model=SimpleNamespace(manifest=manifest),
        members=(),
        features=lambda examples: SimpleNamespace(measured=np.empty((len(examples), 0))),
        verdicts=lambda features: [Verdict(None, "wifi", 2.0, 0)] * len(features.measured),
    )
    samples = send(noise(1_500_000), 1_200_000)
    windows = list(scan_stream(Stream(iter(np.array_split(samples, 9)), RATE_HZ), recogniser, DECODERS))
    assert len(windows) == len(samples) // WINDOW_SAMPLES
    assert [place for place, each in enumerate(windows) if each.identity] == [1_200_000 // WINDOW_SAMPLES]


def test_a_modulation_stays_the_label_of_a_broadcast():
    (found,) = decoded(send(noise(LONG), 100_000, snr_db=20), recogniser=bundled_recogniser("modulations"))
    assert (found.verdict.label, found.identity.serial, found.drone) == ("ofdm", "A1", True)


def test_a_simulated_flight_is_decoded_as_it_moves():
    flight = sim.Flight("SIM1", -33.9, 151.2, 80, -33.8, 151.1, north_m_s=100)
    emitter = sim.broadcast("droneid", flight, np.random.default_rng(0), 2430e6, period_s=0.03)
    scene = sim.Scene(RATE_HZ, 2430e6, 0.05, (sim.Source(emitter, 5),))
    found = run_engine(Stream(scene.blocks(), RATE_HZ), Inference(bundled_recogniser()).detections)
    first, second = (each.identity for each, _ in found)
    assert (first.serial, first.height_m) == ("SIM1", 80)
    assert (first.latitude, first.longitude, first.operator_latitude) == pytest.approx((-33.9, 151.2, -33.8), abs=2e-5)
    assert (second.latitude - first.latitude) * 111_195 == pytest.approx(3, abs=0.7)
    for unfit in (sim.Flight("1" * 17), sim.Flight(height_m=4000)):
        with pytest.raises(InputError, match="DroneID holds"):
            sim.broadcast("droneid", unfit, np.random.default_rng(0), 2430e6)


MAVIC = Path(os.environ.get("RFWARDEN_RECORDINGS", "")) / "wideband" / "mavic_air_2.sigmf-meta"
real = pytest.mark.skipif(not os.environ.get("RFWARDEN_RECORDINGS"), reason="RFWARDEN_RECORDINGS is not set")


def real_samples():
    return np.concatenate(list(open_recording(MAVIC, Overrides()).blocks()))


def retuned(samples, offset_hz, rate_hz):
    ratio = Fraction(round(rate_hz), 50_000_000)
    mixed = samples * np.exp(-2j * np.pi * offset_hz / 50e6 * np.arange(len(samples)))
    return signal.resample_poly(mixed, ratio.numerator, ratio.denominator)


@real
def test_a_scan_of_the_real_capture_gives_its_serial_and_positions():
    lines = map(json.loads, CliRunner().invoke(app, ["scan", str(MAVIC), "--json"]).stdout.splitlines())
    found = [each["identity"] for each in lines if each["identity"] and each["drone"]]
    assert [each["serial"] for each in found] == ["1WNBH3900201N1"] * 4
    for each in found[1:]:
        places = [each[f"{who}{axis}"] for who in ("", "operator_") for axis in ("latitude", "longitude")]
        assert places == pytest.approx([51.446334, 7.267216, 51.446208, 7.267101], abs=1e-6)


@real
@pytest.mark.parametrize(
    ("rate_hz", "offset_hz", "heights_m"),
    [(10e6, 2e6, [None, 3.7]), (15.36e6, -11e6, [4.2, 4.5]), (30.72e6, -5e6, [None, 3.7, 4.2, 4.5])],
)
def test_the_real_capture_decodes_resampled_retuned_and_swapped(rate_hz, offset_hz, heights_m):
    samples = retuned(real_samples(), offset_hz, rate_hz)
    for each in (samples, 1j * samples.conj()):
        assert [found.identity.height_m for found in decoded(each, rate_hz)] == heights_m
