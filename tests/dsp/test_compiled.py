import os
import subprocess
import sys

FIRST_KERNEL = "from rfwarden.dsp.detect.config import ratio; print(ratio(20.0))"


def run(cache):
    environment = {**os.environ, "XDG_CACHE_HOME": str(cache), "NUMBA_CACHE_DIR": ""}
    done = subprocess.run([sys.executable, "-c", FIRST_KERNEL], env=environment, capture_output=True, text=True)
    assert float(done.stdout) == 100
    return done.stderr


def test_the_first_run_says_that_it_compiles_and_the_next_reads_the_users_cache(tmp_path):
    assert "Compiling" in run(tmp_path)
    assert list(tmp_path.glob("rfwarden/**/*.nbc"))
    assert run(tmp_path) == ""
