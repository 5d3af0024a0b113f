import contextlib
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rfwarden.datasets.torch_file import find_tensors, read_index

DTYPES = [torch.float16, torch.float32, torch.float64, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8]
TENSORS = {str(dtype): torch.arange(24).reshape(2, 3, 4).to(dtype)[:, 1:].transpose(0, 2) for dtype in DTYPES}
PROTOCOL = pickle.PROTO + b"\x02"
DEEP_TUPLE = pickle.EMPTY_TUPLE + pickle.TUPLE1 * 500_000
# Each level holds the last one twice, so a hash would visit 2 ** 100 tuples.
WIDE_TUPLE = pickle.EMPTY_TUPLE + (pickle.BINPUT + b"\0" + pickle.BINGET + b"\0" + pickle.TUPLE2) * 100
ORDERED_DICT = pickle.GLOBAL + b"collections\nOrderedDict\n"


@pytest.mark.parametrize("protocol", [2, 4])
def test_views_of_each_type_are_read_as_torch_wrote_them(tmp_path, protocol):
    path = tmp_path / "a.pt"
    torch.save(TENSORS | {"note": "text", "count": 3}, path, pickle_protocol=protocol)
    with path.open("rb") as file:
        tensors = find_tensors(file, path)
        assert tensors.keys() == TENSORS.keys()
        for name, expected in TENSORS.items():
            np.testing.assert_array_equal(tensors[name].read(file), expected.numpy(), strict=True)
            np.testing.assert_array_equal(tensors[name].row(3).read(file), expected[3].numpy())


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (pickle.EMPTY_DICT + DEEP_TUPLE + pickle.NONE + pickle.SETITEM, "damaged"),
        (pickle.EMPTY_DICT + pickle.MARK + WIDE_TUPLE + pickle.NONE + pickle.SETITEMS, "damaged"),
        (ORDERED_DICT + WIDE_TUPLE + pickle.NONE + pickle.TUPLE2 + pickle.TUPLE1 * 2 + pickle.REDUCE, "damaged"),
        (ORDERED_DICT + pickle.EMPTY_DICT + pickle.BUILD, "instruction BUILD"),
        (pickle.EXT1 + b"\x01", "instruction EXT1"),
        (pickle.BYTEARRAY8 + (1 << 40).to_bytes(8, "little"), "instruction BYTEARRAY8"),
        (pickle.GLOBAL + b"torch\nload\n", "a reference to torch.load"),
        (pickle.NONE, "no dictionary"),
    ],
    ids=["deep key", "wide key", "key as an argument", "attribute", "extension", "huge array", "function", "none"],
)
def test_an_index_that_is_not_plain_data_is_refused(body, cause):
    with pytest.raises(ValueError, match=cause):
        read_index(PROTOCOL + body + pickle.STOP)


def test_a_huge_memo_number_costs_no_memory():
    tracemalloc.start()
    index = read_index(
        PROTOCOL + pickle.EMPTY_DICT + pickle.LONG_BINPUT + (1 << 24).to_bytes(4, "little") + pickle.STOP
    )
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert index == {}
    assert peak_bytes < 1 << 20


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    path = tmp_path_factory.mktemp("set") / "dataset.pt"
    torch.save(TENSORS, path)
    with zipfile.ZipFile(path) as archive:
        return archive.read("dataset/data.pkl")


@settings(max_examples=200)
@given(changes=st.dictionaries(st.integers(0, 999), st.integers(0, 255), max_size=3))
def test_a_damaged_index_is_read_or_refused(index, changes):
    damaged = bytearray(index)
    for place, value in changes.items():
        damaged[place % len(index)] = value
    with contextlib.suppress(ValueError):
        assert isinstance(read_index(bytes(damaged)), dict)
