import fcntl
import logging
import subprocess
import sys
import threading

from rfwarden.fleet.processes import exclusive_lock, is_running


def test_a_look_at_the_status_neither_stops_a_start_nor_passes_for_one(tmp_path):
    with (tmp_path / "lock").open("w") as looking:
        fcntl.flock(looking, fcntl.LOCK_SH)
        assert not is_running(tmp_path)
        threading.Timer(0.01, looking.close).start()
        with exclusive_lock(tmp_path, "fleet serve"):
            assert is_running(tmp_path)
    assert not is_running(tmp_path)


def test_only_a_contributor_needs_torch():
    modules = "sensor.sensor", "server.coordinator", "server.gateway", "server.superlink"
    code = f"import sys, {', '.join(f'rfwarden.fleet.{each}' for each in modules)}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_log_is_bare_lines_of_plain_text(logged):
    logging.getLogger("rfwarden.fleet.server").info("Enrolled %s.", "100%\x1b[2J\n")
    assert logged() == "Enrolled 100%\\x1b[2J\\n.\n"
