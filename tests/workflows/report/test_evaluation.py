import json
import re

import numpy as np
from remotes import record_labels
from typer.testing import CliRunner

from rfwarden.cli import app
from rfwarden.model.gallery import Evidence
from rfwarden.workflows.evaluation import Evaluation
from rfwarden.workflows.metrics import Answer
from rfwarden.workflows.report import write_evaluation_report


def page(answers, model, tmp_path):
    known = sum(answer.known for answer in answers)
    evaluation = Evaluation({Evidence.NETWORK: answers}, known, len(answers) - known, 0.0, [])
    write_evaluation_report(evaluation, model.manifest, tmp_path / "report.html")
    return (tmp_path / "report.html").read_text()


def test_many_classes_give_a_small_page_that_keeps_the_worst(model, tmp_path):
    rng = np.random.default_rng(0)
    labels = [f"<i>{number}" for number in range(200)]
    answers = [Answer(label, True, label, label, rng.random(), rng.uniform(-20, 40)) for label in labels * 50]
    answers += [Answer("<i>199", True, "<i>150", "<i>150", 0.5, 0.0)] * 7
    answers += [Answer(f"stranger {number % 80}", False, None, "<i>0", 3 * rng.random(), 9) for number in range(5000)]
    text = page(answers, model, tmp_path)
    assert len(text) < 100_000 and "<i>" not in text
    assert re.search(r"&lt;i&gt;199</bdi>(?:(?!<tr>).)*>7\s*<td class=\"number\">50&nbsp;of&nbsp;57", text, re.S)
    assert "Of 200 classes, these 24" in text and "Left out: 30 emitters" in text


def test_nothing_found_and_no_unknowns_is_said_in_place_of_the_charts(model, tmp_path):
    text = page([Answer("a", True, None, None, None, None)], model, tmp_path)
    assert "<svg" not in text and "no ROC" in text and "No burst was found" in text


def test_command_writes_the_page_and_the_bands(model_path, fresh_folder, tmp_path):
    out = tmp_path / "report.html"
    strangers = record_labels(tmp_path / "strangers", ["meter"], recordings=1)
    arguments = ["evaluate", fresh_folder, "--unknown", strangers, "--model", model_path, "--report", out]
    result = json.loads(CliRunner().invoke(app, [*map(str, arguments), "--json"]).stdout)
    assert sum(band["count"] for band in result["both"]["accuracy_by_snr"]) == result["known"]
    text = out.read_text()
    assert all(f'id="{chart}-{evidence}"' in text for chart in ("roc", "snr") for evidence in Evidence)
    assert not re.search(r'url\(|https?:|href="[^#]|<script', text)
