import numpy as np
import pytest

from rfwarden.core.arrays import digest
from rfwarden.core.errors import InputError
from rfwarden.federated.state import Checkpoint

WEIGHTS = {"w": np.arange(64, dtype=np.float32)}


def test_a_checkpoint_belongs_to_one_run_until_it_is_cleared(tmp_path):
    Checkpoint(tmp_path, "run").save(WEIGHTS)
    assert digest(Checkpoint(tmp_path, "run").load()) == digest(WEIGHTS)
    assert Checkpoint(tmp_path, "other").load() is None
    Checkpoint(tmp_path, "run").clear()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-99] + b"\xff" + data[-98:]]
)
def test_a_damaged_checkpoint_is_never_resumed(tmp_path, damage):
    Checkpoint(tmp_path, "run").save(WEIGHTS)
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"damaged checkpoint\. Delete it") as caught:
        Checkpoint(tmp_path, "run").load()
    assert caught.value.subject == path
