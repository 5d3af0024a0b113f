"""Golden vectors: they tie stored models to the code that makes their inputs and gives their verdicts.

The signals use neither the simulator nor the detector, so both are free to change. Release 0.2.0 recorded
golden/front_end_1.npz, except for the verdicts of format_2/enrolled.rfw, which it cannot read. Its verdicts of
`drones` and `modulations` are those of that release's weights. golden/bundled.json has those of today's, and
`python tests/model/test_golden.py bundled` records them again after a retraining.

If a test of features or images fails, stored models no longer get the inputs that they were trained on. New numbers
need a new FRONT_END_VERSION, while the old versions keep theirs. Run this file as a script to record the new version,
and add the file's digest to RECORDED.
"""

import hashlib
import json
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from rfwarden.dsp.bursts import Burst, BurstSegment, Context, Notch
from rfwarden.dsp.features.downconversion import down_convert, to_baseband
from rfwarden.dsp.features.front_end import FRONT_END_VERSION, BurstFrontEnd, WindowFrontEnd, window_example
from rfwarden.dsp.features.parts import PARTS
from rfwarden.dsp.features.views import VIEWS
from rfwarden.model.file import BUNDLED, load_model, model_path
from rfwarden.model.recogniser import Recogniser

HERE = Path(__file__).parent
BUNDLED_VERDICTS = HERE / "golden" / "bundled.json"
RECORDED = {1: "ced13002256995069d3920cc96cb0e813f97ecf39999f80e6e103d7a4f57c79a"}
MODELS = {
    **{f"format_1/{name}": HERE / "format_1" / f"{name}.rfw" for name in ("trained", "enrolled", "calibrated")},
    "format_2/enrolled": HERE / "format_2" / "enrolled.rfw",
}
# RMS error of one signal's part or view, as a share of its RMS value. Rounding in float32 gives under 1e-4, and the
# rest is room for a sample that falls into the next bin of a histogram.
TOLERANCE = 3e-3
WIDER_TOLERANCES = {"view/constellation": 2e-2}  # a histogram of only a few hundred symbols


def keyed_carrier(rng):
    packet = np.concatenate([[1, 1, 1, 0] if bit else [1, 0, 0, 0] for bit in rng.randint(2, size=24)] + [[0] * 12])
    return np.tile(packet, 4).repeat(300)


def fsk(rng, per_symbol=16, count=400):
    steps = np.convolve(rng.choice([-1.0, 1.0], count).repeat(per_symbol), np.hanning(per_symbol), "same")
    return np.exp(1j * np.pi * 0.5 * np.cumsum(steps) / np.hanning(per_symbol).sum() / per_symbol)


def qpsk(rng):
    impulses = np.zeros(8 * 900, complex)
    impulses[::8] = 1j ** rng.randint(4, size=900)
    return np.convolve(impulses, np.sinc(np.arange(-32, 33) / 8) * np.hanning(65), "same")


def ofdm(rng):
    carriers = np.zeros((60, 128), complex)
    carriers[:, np.r_[-26:0, 1:27]] = 1j ** rng.randint(4, size=(60, 52))
    symbols = np.fft.ifft(carriers)
    return np.hstack((symbols[:, -32:], symbols)).ravel()


def chirps(rng):
    ramps = [np.roll(np.linspace(-0.5, 0.5, 1024, endpoint=False), 16 * shift) for shift in rng.randint(64, size=24)]
    return np.exp(2j * np.pi * np.cumsum(np.concatenate(ramps)) / 16)


def notched(rng):
    wide = ofdm(rng)
    return wide + 0.1 * np.exp(2j * np.pi * 0.05 * np.arange(len(wide)))


# The waveform, the sample rate, the box's centre and width, the SNR in the box, and what else the detector would say.
SIGNALS = [
    (keyed_carrier, 1e6, 120e3, 10e3, 25, {"dc": 0.05 + 0.02j}),
    (fsk, 16e6, -3e6, 1.3e6, 22, {}),
    (qpsk, 2e6, 310e3, 300e3, 18, {"dc": 0.1j, "context": Context(True, 3)}),
    (ofdm, 40e6, 1e6, 17e6, 20, {}),
    (chirps, 8e6, -1.7e6, 520e3, 12, {}),
    (notched, 20e6, -2e6, 8.5e6, 25, {"notches": (Notch(1e6, 100e3, 40.0),)}),
    (lambda rng: fsk(rng, 40, 150), 10e6, 2e6, 300e3, 4, {}),
]


@cache
def segments():
    made = []
    for seed, (waveform, rate_hz, offset_hz, width_hz, snr_db, more) in enumerate(SIGNALS):
        rng = np.random.RandomState(seed)  # NumPy never changes this generator's stream
        clean = waveform(rng)
        noise_power = np.mean(np.abs(clean) ** 2) * rate_hz / width_hz / 10 ** (snr_db / 10)
        noise = rng.standard_normal(2 * len(clean)).view(complex) * np.sqrt(noise_power / 2)
        samples = clean * np.exp(2j * np.pi * offset_hz / rate_hz * np.arange(len(clean))) + noise + more.get("dc", 0)
        box = Burst(0.0, len(clean) / rate_hz, offset_hz + 0.03 * width_hz, width_hz, snr_db)
        made.append(BurstSegment(box, samples.astype(np.complex64), rate_hz, float(noise_power), **more))
    return made


@cache
def basebands():
    return [to_baseband(down_convert(each)) for each in segments()]


def digest_of(image):
    """Return the means of blocks of 8 by 8 pixels and every 13th pixel, which keeps the stored file small."""
    blocks = image.reshape(-1, 8, image.shape[-1] // 8, 8).mean(axis=(1, 3))
    return np.concatenate((blocks.ravel(), image.ravel()[::13]))


def measured(key, version):
    """Return (signals, values) for a key of the stored file."""
    group, _, name = key.partition("/")
    if group == "part":
        return [BurstFrontEnd(version=version, parts=(name,)).example(each).features for each in basebands()]
    if group == "view":
        return [digest_of(BurstFrontEnd(version=version, views=(name,)).example(each).image) for each in basebands()]
    if group == "window":
        example = window_example(segments()[4].samples[:16384])
        return [np.append(digest_of(example.image), example.snr_db)]
    return [[getattr(each, name)] for each in basebands()]


def verdicts(path):
    """Return the labels, nearest labels, rows and novelties, for each kind of evidence and each signal."""
    model = load_model(path)
    recogniser = Recogniser(model)
    features = recogniser.features([model.manifest.front_end.example(each) for each in basebands()])
    found = [each for evidence in model.gallery.evidence for each in recogniser.verdicts(features, evidence)]
    return [f"{each.label} {each.nearest} {each.prototype}" for each in found], [each.novelty for each in found]


KEYS = [
    *(f"part/{name}" for name in PARTS),
    *(f"view/{name}" for name in VIEWS),
    *(f"baseband/{name}" for name in ("sample_rate_hz", "centre_hz", "occupied_hz", "snr_db")),
    "window",
]


def golden_path(version):
    return HERE / "golden" / f"front_end_{version}.npz"


def rms(values):
    return np.sqrt(np.mean(np.square(values, dtype=float), axis=1))


def test_each_version_has_its_vectors_and_none_was_recorded_again():
    versions = range(1, FRONT_END_VERSION + 1)
    assert {each: hashlib.sha256(golden_path(each).read_bytes()).hexdigest() for each in versions} == RECORDED


def test_the_newest_vectors_cover_every_part_and_view():
    assert set(KEYS) <= set(np.load(golden_path(FRONT_END_VERSION)))


@pytest.mark.parametrize(
    ("version", "key"),
    [
        (version, key)
        for version in RECORDED
        for key in np.load(golden_path(version))
        if not key.startswith(("verdicts/", "novelties/"))
    ],
)
def test_features_and_images_are_those_that_stored_models_were_trained_on(version, key):
    expected = np.load(golden_path(version))[key]
    assert expected.any()
    tolerance = WIDER_TOLERANCES.get(key, TOLERANCE)
    np.testing.assert_array_less(rms(measured(key, version) - expected), tolerance * rms(expected) + 1e-5)


def test_the_log_power_image_is_the_one_that_stored_models_were_trained_on():
    expected = np.load(HERE / "golden" / "log_power_1.npy")
    assert rms(log_power_digest()[None] - expected) < TOLERANCE * rms(expected[None])


def log_power_digest():
    image = WindowFrontEnd(sample_rate_hz=1, image="log-power").example(segments()[4].samples[:16384]).image
    return digest_of(image).astype(np.float32)


@pytest.mark.parametrize("name", MODELS)
def test_stored_models_give_the_verdicts_that_they_gave(name):
    golden = np.load(golden_path(load_model(MODELS[name]).manifest.front_end.version))
    names, novelties = verdicts(MODELS[name])
    assert names == golden[f"verdicts/{name}"].tolist()
    assert novelties == pytest.approx(golden[f"novelties/{name}"], rel=0.005)


@pytest.mark.parametrize("name", BUNDLED)
def test_a_bundled_model_gives_the_verdicts_that_it_gave_when_it_was_trained(name):
    golden_names, golden_novelties = json.loads(BUNDLED_VERDICTS.read_text())[name]
    names, novelties = verdicts(model_path(name))
    assert names == golden_names
    assert novelties == pytest.approx(golden_novelties, rel=0.005)


if __name__ == "__main__" and sys.argv[1:] == ["bundled"]:
    BUNDLED_VERDICTS.write_text(json.dumps({name: verdicts(model_path(name)) for name in BUNDLED}) + "\n")
elif __name__ == "__main__":
    arrays = {key: np.array(measured(key, FRONT_END_VERSION), np.float32) for key in KEYS}
    for name, path in MODELS.items():
        arrays[f"verdicts/{name}"], arrays[f"novelties/{name}"] = verdicts(path)
    with golden_path(FRONT_END_VERSION).open("xb") as new:
        np.savez_compressed(new, **arrays)
