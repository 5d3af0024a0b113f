import json
from dataclasses import replace

import numpy as np
from matplotlib.image import imread

from rfwarden.federated.messages import Reason, RoundRecord, Task
from rfwarden.workflows.report.rounds import write_round_report

REFUSED = (("$bad^$", Reason.NOT_FINITE),)
UPLOADS = {"late": 1, "odd": 2, "used": 3, "$bad^$": 4}
FIRST = RoundRecord(
    0,
    Task.TRAIN,
    (*UPLOADS, "gone"),
    ("late", "odd", "used"),
    REFUSED,
    ("gone",),
    UPLOADS,
    {"late": 2, "odd": 0, "used": 0},
    1.5,
)


def test_each_fate_is_written_and_drawn(tmp_path):
    first = replace(FIRST, left_out={"odd": "why"})
    write_round_report([first, replace(first, round=1, loss=2.0), replace(first, task=Task.SCORES)], tmp_path)
    lines = [json.loads(line) for line in (tmp_path / "rounds.jsonl").read_text().splitlines()]
    assert [(line["task"], line["loss"]) for line in lines] == [("train", None), ("train", 2), ("scores", None)]
    expected = {"refused": [["$bad^$", "not finite"]], "missing": ["gone"], "left_out": {"odd": "why"}}
    assert lines[0].items() >= (expected | {"upload_bytes": UPLOADS, "duration_s": 1.5}).items()
    pixels = np.rint(255 * imread(tmp_path / "rounds.png")[..., :3]) @ [1 << 16, 1 << 8, 1]
    areas = np.array([(pixels == colour).sum() for colour in (0x0072B2, 0x56B4E9, 0xE69F00, 0xB2182B)])
    np.testing.assert_allclose(areas / areas.sum(), [0.2, 0.2, 0.2, 0.4], atol=0.02)
