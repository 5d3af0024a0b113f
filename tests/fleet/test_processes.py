import fcntl
import threading

from rfwarden.fleet.processes import alone, is_running


def test_a_look_at_the_status_neither_stops_a_start_nor_passes_for_one(tmp_path):
    with (tmp_path / "lock").open("w") as looking:
        fcntl.flock(looking, fcntl.LOCK_SH)
        assert not is_running(tmp_path)
        threading.Timer(0.01, looking.close).start()
        with alone(tmp_path, "fleet serve"):
            assert is_running(tmp_path)
    assert not is_running(tmp_path)
