import errno
import json
import os

import numpy as np
import pytest
from sink_fakes import PATIENCE_S, alert

from rfwarden.live.events import report_fields
from rfwarden.live.sinks import Dispatcher, open_sink


def ids(path):
    return [json.loads(line)["id"] for line in path.read_text().splitlines()]


def test_fields_are_flat_finite_and_plain():
    odd = alert("a", snr_db=np.float32(3), novelty=np.nan, bursts=np.int64(2), channels_hz=(1e6, np.inf))
    assert json.loads(json.dumps(report_fields(odd), allow_nan=False)) == {
        **{"id": "a", "event": "appeared", "time": "2023-11-14T22:13:20.250Z", "sensor": "roof", "track": 7},
        **{"label": "elrs", "nearest": "elrs", "drone": True, "first_s": 1.5, "last_s": 2.0, "bursts": 2},
        **{"channels_hz": [1e6], "bandwidth_hz": 8e5, "period_s": 0.01, "snr_db": 3, "novelty": None, "clip": None},
        **{"label_kind": "drone", "reason": None, "allowed": False},
        **{"sensor_latitude": None, "sensor_longitude": None},
        **{"power_dbfs": None, "continuous": False, "confirmed": False, "video_channels": []},
        **dict.fromkeys(("description", "mode", "evidence", "modulation", "symbol_rate_hz", "identity", "concern")),
    }


@pytest.mark.parametrize("scheme", ["", "file:", "file://"])
def test_it_appends_and_follows_rotation(tmp_path, scheme):
    path = tmp_path / "día 1.jsonl"
    sink = open_sink(f"{scheme}{path}", None)
    assert not path.exists()
    sink.deliver(alert("a", label="two\nlines\u2028"), False)
    sink.deliver(alert("b"), False)
    old = path.rename(tmp_path / "old")
    sink.deliver(alert("c"), False)
    assert (ids(old), ids(path)) == (["a", "b"], ["c"])


def test_half_a_line_is_taken_back(tmp_path, monkeypatch):
    sink = open_sink(str(path := tmp_path / "alerts"), None)
    sink.deliver(alert("a"), False)
    write = os.write

    def fill(descriptor, data):
        write(descriptor, data[:20])
        raise OSError(errno.ENOSPC, "full")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(os, "write", fill)
        sink.deliver(alert("b"), False)
    sink.deliver(alert("b"), False)
    assert ids(path) == ["a", "b"]


def test_a_line_cut_by_a_power_failure_does_not_spoil_the_next(tmp_path):
    (path := tmp_path / "alerts").write_text('{"id')
    open_sink(str(path), None).deliver(alert("a"), False)
    assert json.loads(path.read_text().splitlines()[1])["id"] == "a"


def test_alerts_for_a_full_disk_arrive_later(tmp_path):
    (path := tmp_path / "alerts").symlink_to("/dev/full")
    notices = []
    with Dispatcher([open_sink(str(path), None)], tmp_path, "roof", notices.append, patience_s=PATIENCE_S) as running:
        running.send(alert("a", "left"))
    assert "No space left on device" in notices[0].message
    path.unlink()
    with Dispatcher([open_sink(str(path), None)], tmp_path, "roof", notices.append, patience_s=PATIENCE_S) as running:
        running.send(alert("b"))
    assert ids(path) == ["a", "b"]
