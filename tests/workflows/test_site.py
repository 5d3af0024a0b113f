import numpy as np
import pytest
import safetensors.numpy
from remotes import record

from rfwarden.core.errors import InputError
from rfwarden.model.calibration import Calibration, Resident
from rfwarden.model.file import open_model
from rfwarden.recordings import Overrides
from rfwarden.workflows.enrolment import prepare_enrolment
from rfwarden.workflows.site import Site, open_site_model

ID = "0123456789abcdef0123456789abcdef"
FORMAT_1 = """{
 "format_version": 1,
 "model": "drones",
 "enrolments": [{"id": "0123456789abcdef0123456789abcdef", "label": "meter", "drone": true}],
 "calibration": {
  "drone_evidence": {"x": 5.0}, "unknown_evidence": 14.0, "background_s": 60.0, "false_alerts_per_hour": 0.1,
  "residents": [{"bandwidth_hz": 2e6, "duration_s": 0.001, "channels_hz": [2.4e9, 2.41e9], "period_s": null}]
 }
}"""


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    path = record(tmp_path_factory.mktemp("meter") / "air", ["meter"] * 3)
    examples = prepare_enrolment(open_model("drones"), "meter", [path], Overrides()).examples[:16]
    images, signatures = np.stack([each.image for each in examples]), np.stack([each.signature for each in examples])
    return {"images": images.astype(np.float16), "signatures": signatures}


@pytest.fixture
def examples_path(tmp_path):
    """Under the names that format 1 gives, as they are hashes which must not change."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "fa21ad3dbacf1833.json").write_text(FORMAT_1)
    return tmp_path / "site" / f"{ID}.54c5da51.safetensors"


def test_files_of_format_1_open(examples_path, arrays, tmp_path):
    safetensors.numpy.save_file(arrays, examples_path, {"format_version": "1"})
    manifest = open_site_model("drones", tmp_path, pytest.fail).manifest
    assert manifest.labels[-1] == manifest.drones[-1] == "meter"
    resident = Resident(bandwidth_hz=2e6, duration_s=1e-3, channels_hz=(2.4e9, 2.41e9), period_s=None)
    assert manifest.calibration == Calibration(
        drone_evidence={"x": 5}, unknown_evidence=14, residents=(resident,), background_s=60, false_alerts_per_hour=0.1
    )


@pytest.mark.parametrize(
    "content", [b"", b"no tensors", safetensors.numpy.save({"other": np.zeros(1)})], ids=["empty", "text", "foreign"]
)
def test_damaged_examples_cost_only_their_enrolment(content, examples_path, tmp_path):
    examples_path.write_bytes(content)
    manifest = open_site_model("drones", tmp_path, (messages := []).append).manifest
    assert "meter" not in manifest.labels and manifest.calibration.drone_evidence == {"x": 5}
    assert len(messages) == 1 and "Enrol it again" in messages[0]


@pytest.mark.parametrize("text", ["", FORMAT_1[:90], FORMAT_1.replace('version": 1', 'version": 2')])
def test_a_damaged_or_newer_file_is_refused_and_left_alone(text, tmp_path):
    site = Site(tmp_path, "drones")
    site.path.write_text(text)
    with pytest.raises(InputError, match="damaged, or was written by a newer"):
        site.remember(open_model("drones"))
    assert site.path.read_text() == text
