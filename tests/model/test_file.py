import os
from dataclasses import replace

import numpy as np
import pytest

from rfwarden.core.errors import InputError
from rfwarden.core.messages import digest
from rfwarden.model import file
from rfwarden.model.file import check_model_target, is_model, load_model, pack, save_model


def refusal(path):
    with pytest.raises(InputError) as caught:
        load_model(path)
    assert caught.value.subject == path
    return caught.value


def with_manifest(model, **changes):
    return replace(model, manifest=model.manifest.model_copy(update=changes))


def test_a_model_survives_saving(tmp_path, model):
    save_model(model, tmp_path / "copy")
    copy = load_model(tmp_path / "copy")
    assert copy.manifest == model.manifest
    assert digest(pack(copy.weights, copy.gallery)) == digest(pack(model.weights, model.gallery))
    assert is_model(tmp_path / "copy")


def test_a_model_does_not_name_its_recordings(model_path):
    assert b"take0" not in model_path.read_bytes()


@pytest.mark.parametrize("size", [0, 7, 8, 500, 50_000, -1])
def test_a_cut_off_model_is_refused(tmp_path, model_path, size):
    (tmp_path / "m").write_bytes(model_path.read_bytes()[:size])
    assert "damaged" in refusal(tmp_path / "m").cause


def test_a_flipped_bit_is_refused_wherever_it_lies(tmp_path, model_path):
    content = model_path.read_bytes()
    header_end, rng = 8 + int.from_bytes(content[:8], "little"), np.random.default_rng(0)
    version = content.index(b'format_version\\": ') + len(b'format_version\\": ')
    in_header, in_arrays = rng.integers(header_end - 8, size=40), rng.integers(header_end, len(content), size=10)
    for place in (0, version, content.index(b"bell"), *in_header, *in_arrays):
        (tmp_path / "m").write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        assert refusal(tmp_path / "m").remedy


def test_a_newer_format_asks_for_an_upgrade(tmp_path, model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(file, "FORMAT_VERSION", file.FORMAT_VERSION + 1)
        save_model(model, tmp_path / "m")
    assert refusal(tmp_path / "m").remedy == "Upgrade rfwarden"


def test_a_view_from_a_later_release_asks_for_an_upgrade(tmp_path, model):
    front_end = model.manifest.front_end.model_copy(update={"views": ("hologram",)})
    save_model(with_manifest(model, front_end=front_end), tmp_path / "m")
    assert "Upgrade" in refusal(tmp_path / "m").remedy


@pytest.mark.parametrize(
    "change",
    [
        lambda m: with_manifest(m, labels=("bell", "gate")),
        lambda m: with_manifest(m, labels=("bell", "gate", "gate")),
        lambda m: with_manifest(m, thresholds={}),
        lambda m: replace(m, weights=m.weights | {"head.bias": np.full(3, np.nan, np.float32)}),
        lambda m: replace(m, weights=m.weights | {"head.weight": np.zeros((3, 1), np.float32)}),
        lambda m: replace(m, gallery=replace(m.gallery, row_labels=np.array([0, 1, 3]))),
    ],
)
def test_parts_that_disagree_are_refused_despite_a_good_checksum(tmp_path, model, change):
    save_model(change(model), tmp_path / "m")
    assert "damaged" in refusal(tmp_path / "m").cause


def test_a_pipe_is_neither_read_nor_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "pipe" in refusal(tmp_path / "pipe").cause
    with pytest.raises(InputError, match="is not a model"):
        check_model_target(tmp_path / "pipe")
