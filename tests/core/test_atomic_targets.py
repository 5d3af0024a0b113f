import os

import pytest

from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError


def test_a_pipe_is_never_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="a pipe"), replacing(tmp_path / "pipe"):
        pass
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("name", ["x" * 300, "x" * 300 + "/a"], ids=["file", "folder"])
def test_a_name_that_is_too_long_is_bad_input(tmp_path, name):
    with pytest.raises(InputError, match="too long"), replacing(tmp_path / name):
        pass
