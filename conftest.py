"""What holds for the tests and for the doctests in src/ alike."""

import os

import platformdirs
import pytest

# Before NumPy and torch load: the networks here are so small that more threads only wait for each other.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def user_data(tmp_path_factory):
    """Stands in for the user's data folder, which no test may touch."""
    folder = tmp_path_factory.mktemp("user-data")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(platformdirs, "user_data_path", lambda name, **_: folder / name)
        patch.setenv("XDG_DATA_HOME", str(folder))  # for subprocesses
        yield folder


@pytest.fixture(autouse=True)
def doctest_folder(request):
    """Runs each doctest in an empty folder, where it may write files."""
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
