import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from rfwarden.core.errors import InputError
from rfwarden.datasets.labelled import read_labelled
from rfwarden.privacy.accountant import Unit, budget
from rfwarden.privacy.ledger import Ledger
from rfwarden.privacy.units import pieces_of
from rfwarden.recordings import Overrides

A, B = Unit("a", 0, 100), Unit("b", 0, 100)
RELEASED = Path(__file__).with_name("ledger-0.2.0.sqlite")
KILLED = """
import sys
from pathlib import Path
from rfwarden.privacy.accountant import Unit
from rfwarden.privacy.ledger import Ledger

def wait(when):
    if when == sys.argv[2]:
        print("now", flush=True)
        sys.stdin.read()
    return b"first"

units = [Unit("a", 0, 100), *(Unit(f"{n:01000}", 0, 1) for n in range(2000))]  # more than SQLite keeps in memory
ledger = Ledger(Path(sys.argv[1]), create=True)
ledger.release(("run", "north", "q"), units, 0.25, 1, lambda usable: wait("answering"))
wait("uploading")
"""


def release(ledger, question, units=(A,), cost=0.25, run="run", sensor="north"):
    """The answer says which units were used."""
    return list(ledger.release((run, sensor, str(question)), units, cost, 1, lambda usable: bytes(usable.tolist())))


def execute(folder, script):
    with closing(sqlite3.connect(folder / "ledger.sqlite")) as connection:
        connection.executescript(script)


def test_costs_add_up_and_last(ledger, tmp_path):
    release(ledger, 1, [A, B])
    release(ledger, 2, [A], 0.5)
    assert Ledger(tmp_path).spent([A, B, Unit("c", 0, 100)]).tolist() == [0.75, 0.25, 0]
    assert ledger.most_spent() == 0.75


def test_a_spent_unit_drops_out_and_a_new_one_is_used(ledger):
    assert [release(ledger, n, cost=0.1) for n in range(11)] == [[1]] * 10 + [[0]]
    assert release(ledger, "more", [A, B]) == [0, 1]
    assert ledger.spent([A, B]) == pytest.approx([1, 0.25])


def test_only_the_same_question_gets_the_same_answer_for_nothing(ledger):
    assert release(ledger, 1) == release(ledger, 1, [A, B]) == [1]
    assert ledger.spent([A, B]).tolist() == [0.25, 0]
    release(ledger, 1, run="other")
    release(ledger, 1, sensor="south")
    assert ledger.most_spent() == 0.75


def test_an_answer_that_was_dropped_is_paid_for_again(ledger):
    for question in (*range(9), 1, 0):
        release(ledger, question, cost=1 / 64)
    assert ledger.most_spent() == 10 / 64
    assert (ledger.has_begun("run"), ledger.has_begun("other")) == (True, False)
    ledger.end("run")
    assert (ledger.has_begun("run"), ledger.most_spent()) == (False, 10 / 64)
    release(ledger, 0, cost=1 / 64)
    assert ledger.most_spent() == 11 / 64


def test_another_unit_length_frees_nothing(ledger):
    release(ledger, 1, [Unit("a", 100, 200)], 1)
    spans = [(0, 100), (0, 101), (120, 130), (199, 300), (200, 300), (0, 300)]
    assert ledger.spent([Unit("a", *span) for span in spans]).tolist() == [0, 1, 1, 1, 0, 1]
    assert release(ledger, 2, [Unit("a", start, start + 75) for start in range(0, 300, 75)]) == [1, 0, 0, 1]


def test_rivals_cannot_pass_the_limit_together(ledger, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        used = list(pool.map(lambda question: release(Ledger(tmp_path), question), range(12)))
    assert (used.count([1]), ledger.most_spent()) == (4, 1)


@pytest.mark.parametrize(("when", "spent", "answer"), [("answering", 0, b"\1"), ("uploading", 0.25, b"first")])
def test_after_a_kill_an_answer_exists_only_with_its_charge_and_is_paid_once(tmp_path, when, spent, answer):
    command = [sys.executable, "-c", KILLED, tmp_path, when]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"now"
        process.kill()
        assert process.wait() == -signal.SIGKILL
    ledger = Ledger(tmp_path)
    assert (ledger.most_spent(), ledger.has_begun("run")) == (spent, bool(spent))
    assert bytes(release(ledger, "q")) == answer
    assert ledger.spent([A]).tolist() == [0.25]


def test_an_answer_that_fails_stays_charged(ledger):
    with pytest.raises(ZeroDivisionError):
        ledger.release(("run", "north", "1"), [A], 0.25, 1, lambda usable: 1 / 0)
    assert ledger.most_spent() == 0.25
    assert (release(ledger, 1), ledger.most_spent()) == ([1], 0.5)


def test_no_answer_leaves_if_it_cannot_be_stored(ledger, tmp_path):
    execute(tmp_path, "CREATE TRIGGER full BEFORE INSERT ON answers BEGIN SELECT RAISE(FAIL, 'disk full'); END")
    with pytest.raises(InputError, match="disk full"):
        release(ledger, 1)
    assert ledger.most_spent() == 0


def test_a_ledger_of_release_0_2_0_opens_whole_and_knows_its_recording(tmp_path):
    """That release spent all of epsilon 1 on the recording's first half, and a quarter on the second."""
    shutil.copy(RELEASED, tmp_path / "ledger.sqlite")
    (tmp_path / "data/bell").mkdir(parents=True)
    (tmp_path / "data/bell/a_433.92M_250k.cu8").write_bytes(bytes(n * n % 251 for n in range(8192)))
    units = [unit for unit, _ in pieces_of(read_labelled(tmp_path / "data", Overrides()), 0.008192)]
    for create in (False, True):
        ledger = Ledger(tmp_path, create)
        assert ledger.spent(units) / budget(1) == pytest.approx([1, 0.25])
        assert (ledger.unfinished_runs(), release(ledger, "old")) == ({"run"}, [0, 255])
    assert release(ledger, "new", units, 1 - budget(1) / 2) == [0, 1]


@pytest.mark.parametrize("emptied", [False, True])
def test_a_missing_ledger_is_made_only_when_asked_for(tmp_path, emptied):
    if emptied:
        (tmp_path / "ledger.sqlite").touch()
    for _ in range(2):
        with pytest.raises(InputError, match=r"no privacy ledger.*spend their budget again.*--new-ledger"):
            Ledger(tmp_path)
    release(Ledger(tmp_path, create=True), 1)
    assert Ledger(tmp_path).most_spent() == 0.25


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:60] + (2).to_bytes(4) + data[64:], "has format 2, .*Upgrade"),
        (lambda data: data[:60] + bytes(4) + data[64:], "cannot be used .*backup"),
        (lambda data: b"not a ledger" * 100, "cannot be used .*backup"),
        (lambda data: data[: len(data) // 2], "cannot be used .*backup"),
        (lambda data: data[:4096].ljust(len(data), b"\0"), "cannot be used .*backup"),
    ],
    ids=["newer", "no version", "another file", "cut short", "pages lost"],
)
def test_a_newer_or_damaged_ledger_is_refused_and_left_as_it_is(tmp_path, spoil, message):
    path = tmp_path / "ledger.sqlite"
    path.write_bytes(content := spoil(RELEASED.read_bytes()))
    with pytest.raises(InputError, match=rf"ledger\.sqlite: {message}"):
        release(Ledger(tmp_path), 1)
    assert path.read_bytes() == content
