"""Names and labels come from other people's files, and must not steer the terminal."""

import io
import sys
from dataclasses import replace

import pytest
from remotes import record

from rfwarden.cli.terminal import say
from rfwarden.model.file import save_model


@pytest.mark.parametrize(
    ("label", "shown"),
    [("[red]", "[red]"), ("[/x] :bell:", "[/x] :bell:"), ("portail-\u00e9", "portail-\u00e9"), ("\x1b[2J", r"\x1b[2J")],
)
def test_a_label_stays_text(rfwarden, tmp_path, model, label, shown):
    manifest = model.manifest.model_copy(update={"labels": (label, "gate", "tyre")})
    save_model(replace(model, manifest=manifest), tmp_path / "m.rfw")
    path = record(tmp_path / "data/gate/a", ["bell"])
    for command in (["info"], ["scan", path, "--model"], ["evaluate", "data", "--model"]):
        outcome = rfwarden(*command, "m.rfw")
        assert shown in outcome.out
        assert "\x1b" not in outcome.out + outcome.err
    assert rfwarden("scan", path, "--model", "m.rfw", "--json").objects[0]["label"] == label


@pytest.mark.parametrize(
    ("name", "shown"), [("[red]", "[red]"), ("\x1b[2J\n", r"\x1b[2J\n"), ("\udce9", r"\udce9")], ids=ascii
)
def test_a_file_name_stays_text(rfwarden, tmp_path, model_path, name, shown):
    (tmp_path / f"{name}_250k.cu8").touch()
    rfwarden("scan", ".", "--model", model_path).assert_refused(shown, "is empty", "copy it again")


def test_enroll_takes_markup_as_a_label_but_not_an_escape(rfwarden, tmp_path, model_path):
    rest = (record(tmp_path / "a", ["meter"]), "--model", model_path, "--out", "m.rfw")
    rfwarden("enroll", "\x1b[2J", *rest).assert_refused(r"\x1b[2J", "cannot be a label", "printable")
    assert "tyre, [red]" in rfwarden("enroll", "[red]", *rest).out


def test_letters_that_the_output_cannot_encode_are_spelled_out(monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    monkeypatch.setattr(sys, "stdout", output)
    say("caf\u00e9")
    assert output.buffer.getvalue() == b"caf\\xe9\n"
