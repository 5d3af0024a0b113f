"""`rfwarden.detect`, and the other names that `import rfwarden` offers."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from remotes import CENTER_HZ, RATE_HZ, on_air

import rfwarden
from rfwarden import cli
from rfwarden import simulate as sim
from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import write_sigmf
from rfwarden.scan.files import Failed
from rfwarden.workflows.report import write_scan_report

REMOTES = on_air(["gate", "bell", "gate"], 0)[0]


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    scene = sim.busy_scene(seed=1, sample_rate_hz=20e6, center_frequency_hz=2437e6, duration_s=0.04)
    path = sim.write_scene(scene, str(tmp_path_factory.mktemp("busy") / "busy"), "ci16")
    return str(path), np.fromfile(path.with_suffix(".sigmf-data"), np.int16).reshape(-1, 2)


def without_file(rows):
    return [{name: value for name, value in row.items() if name != "file"} for row in rows]


@pytest.mark.parametrize(("table", "flags"), [("bursts", []), ("tracks", ["--tracks"])])
def test_an_array_and_its_file_give_what_the_command_prints(busy, monkeypatch, capsys, table, flags):
    path, counts = busy
    monkeypatch.setattr(sys, "argv", ["rfwarden", "scan", path, "--json", *flags])
    with pytest.raises(SystemExit):
        cli.main()
    printed = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert len(printed) > 3 and getattr(rfwarden.detect(path), table) == printed
    samples = (counts[:, 0] + 1j * counts[:, 1]) / 32768
    for array in (counts, samples, np.repeat(samples.astype(np.complex64), 2)[::2]):
        before = array.copy()
        assert without_file(getattr(rfwarden.detect(array, 20e6, 2437e6), table)) == without_file(printed)
        assert np.array_equal(array, before)


def test_rows_go_into_a_data_frame_and_their_fields_are_attributes():
    found = rfwarden.detect(REMOTES, RATE_HZ, CENTER_HZ)
    frame = pd.DataFrame(found.bursts)
    assert frame.start_s.tolist() == [each.start_s for each in found.bursts] and frame.snr_db.dtype == float
    assert pd.DataFrame(found.tracks).set_index("track").bursts.to_dict() == frame.track.value_counts().to_dict()
    assert len(repr(found)) < 80 and not hasattr(found.bursts[0], "colour")


def test_the_plot_boxes_each_burst_and_a_label_stays_text(model):
    found = rfwarden.detect(REMOTES, RATE_HZ, CENTER_HZ, model.renamed("gate", r"<b>$\x$"))
    axes = found.plot(Figure().subplots())
    axes.figure.draw_without_rendering()
    boxes = [path.get_extents() for each in axes.collections for path in each.get_paths()]
    centres = sorted((box.x0, (box.y0 + box.y1) / 2 * 1e6) for box in boxes)
    assert np.allclose(centres, [(each.start_s, each.frequency_hz) for each in found.bursts], rtol=1e-9)
    for page in (found._repr_html_(), found.bursts._repr_html_()):
        assert "&lt;b&gt;" in page and "<b>" not in page


def test_a_model_that_changes_on_disk_is_loaded_again(model, tmp_path):
    path = str(tmp_path / "site.rfw")
    for name in ("one", "another"):
        rfwarden.save_model(model.renamed("gate", name), path)
        assert rfwarden.detect(REMOTES, RATE_HZ, model=path).bursts[0].nearest == name


@pytest.mark.parametrize("number", [np.float32, np.uint32, lambda value: np.array([[value]])])
def test_a_rate_or_centre_from_numpy_or_loadmat_gives_the_same_result(number):
    found = rfwarden.detect(REMOTES, number(RATE_HZ), number(2.4e9))
    assert json.dumps(found.bursts) == json.dumps(rfwarden.detect(REMOTES, RATE_HZ, 2.4e9).bursts)


def test_a_pickle_leaves_out_an_array_and_still_plots_a_file(tmp_path):
    found = rfwarden.detect(REMOTES, RATE_HZ)
    pickled = pickle.dumps(found)
    assert len(pickled) < 10_000 and pickle.loads(pickled) == found
    with pytest.raises(rfwarden.InputError, match="pickled"):
        pickle.loads(pickled).plot()
    opened = rfwarden.open_recording(write_sigmf(tmp_path / "take", REMOTES, RATE_HZ))
    axes = pickle.loads(pickle.dumps(rfwarden.detect(opened))).plot(Figure().subplots())
    assert sum(len(each.get_paths()) for each in axes.collections) == len(found.bursts)


def test_an_empty_result_gives_a_data_frame_with_the_usual_columns():
    empty, found = rfwarden.detect(np.zeros(100_000, np.complex64), 1e6), rfwarden.detect(REMOTES, RATE_HZ)
    for none, some in ((empty.bursts, found.bursts), (empty.tracks, found.tracks)):
        frame = none.to_pandas()
        assert frame.empty and list(frame[frame.drone].columns) == list(some[0])
        assert some.to_pandas().equals(pd.DataFrame(some))


@pytest.mark.parametrize(
    ("name", "arguments", "advice"),
    [
        ("a.cu8", {}, "with sample_rate_hz=, such as sample_rate_hz=2.4e6,"),
        ("a.cu8", {"sample_rate_hz": 2.4}, "^sample_rate_hz: .* such as sample_rate_hz=2.4e6"),
        ("a.f32", {"sample_rate_hz": 1e6}, "format='cf32' for the first"),
        ("a.cu8", {"sample_rate_hz": 1e6, "channel": 1}, "Leave out channel="),
    ],
)
def test_an_error_names_the_arguments_and_no_flag(tmp_path, name, arguments, advice):
    (tmp_path / name).write_bytes(np.random.default_rng(0).normal(127, 9, 8000).astype("u1").tobytes())
    with pytest.raises(rfwarden.InputError, match=advice) as error:
        rfwarden.detect(tmp_path / name, **arguments)
    assert "--" not in error.value.remedy


def test_a_dead_input_is_no_quiet_sky(caplog):
    found = rfwarden.detect(np.zeros(100_000, np.complex64), 1e6)
    assert not found.bursts and found.warnings[0] in caplog.text and "Warning" in found._repr_html_()


@pytest.mark.parametrize(
    ("samples", "rate_hz", "cause"),
    [
        (REMOTES, None, "sample_rate_hz"),
        (REMOTES, "fast", "not one number"),
        (np.full(5000, np.nan, complex), 1e6, "NaN"),
        (np.ones((30, 40), complex), 1e6, "shape"),
        ("missing.cu8", 1e6, "missing.cu8"),
    ],
)
def test_bad_input_is_refused_with_its_cause(samples, rate_hz, cause):
    with pytest.raises(rfwarden.InputError, match=cause):
        rfwarden.detect(samples, rate_hz)


def test_paths_may_be_strings(model, tmp_path):
    (tmp_path / "pump").mkdir()
    path = str(write_sigmf(str(tmp_path / "pump" / "take"), on_air(["meter"] * 6, 0)[0], RATE_HZ, CENTER_HZ))
    assert rfwarden.open_recording(path).sample_rate_hz == RATE_HZ
    assert (
        rfwarden.evaluate(rfwarden.enroll(model, "pump", path), str(tmp_path), home=str(tmp_path / "home")).known == 1
    )
    assert rfwarden.TrainOptions(home="a", config="b") == rfwarden.TrainOptions(home=Path("a"), config=Path("b"))
    assert rfwarden.WatchOptions(policy="a", home="b") == rfwarden.WatchOptions(policy=Path("a"), home=Path("b"))
    assert [type(each) for each in write_scan_report("absent.cu8", Recogniser(model), f"{path}.html")] == [Failed]


def test_the_import_loads_nothing_a_scan_leaves_the_process_as_it_was_and_no_name_needs_an_extra(tmp_path):
    program = """
import gc, logging, os, signal, sys, threading, warnings
import rfwarden
assert "numpy" not in sys.modules and rfwarden.__version__[0].isdigit()
import numpy as np

def state():
    handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGPIPE)]
    return (dict(os.environ), gc.get_threshold(), gc.get_freeze_count(), np.geterr(), logging.root.handlers[:],
            handlers, threading.active_count(), sys.getswitchinterval(), np.random.get_state()[1].tobytes())

before = state()
samples = np.random.default_rng(0).normal(0, 0.01, 2_000_000).view(complex)
samples[50_000:60_000] += 0.3 * np.exp(1j * np.arange(10_000))
assert len(rfwarden.detect(samples, 1e6, home=sys.argv[1]).bursts) == 1
assert state() == before and not {"torch", "matplotlib"} & sys.modules.keys() and not os.path.exists(sys.argv[1])

extras = "torch", "opacus", "flwr", "fastapi", "uvicorn", "httpx", "psutil", "apprise", "paho", "zmq", "h5py"
sys.modules.update(dict.fromkeys(extras))
from rfwarden import *
import pydoc
assert train and detect and simulate and "detect(samples" in pydoc.plain(pydoc.render_doc(rfwarden))
"""
    subprocess.run([sys.executable, "-c", program, str(tmp_path / "home")], check=True)
