import json

import pytest


@pytest.fixture
def pair(tmp_path):
    """Write a.sigmf-data and a.sigmf-meta. Keywords are global core keys, which None leaves out."""

    def write(data=bytes(400), captures=({"core:sample_start": 0},), annotations=(), **keys):
        keys = {"datatype": "ci16_le", "sample_rate": 1e6, "version": "1.2.0"} | keys
        stated = {f"core:{key}": value for key, value in keys.items() if value is not None}
        (tmp_path / "a.sigmf-data").write_bytes(data)
        path = tmp_path / "a.sigmf-meta"
        path.write_text(json.dumps({"global": stated, "captures": captures, "annotations": annotations}))
        return path

    return write
