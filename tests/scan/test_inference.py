import psutil
import pytest
from remotes import KNOWN, RATE_HZ, on_air

from rfwarden.model.file import open_model
from rfwarden.model.recogniser import Recogniser
from rfwarden.scan import inference
from rfwarden.scan.inference import Engine
from rfwarden.scan.pipeline import Stream, detections, scan_stream

BLOCKS = on_air(KNOWN * 11, 0)[0].reshape(34, -1)


@pytest.fixture(scope="module")
def recogniser():
    return Recogniser(open_model("drones"))


@pytest.fixture
def new_children():
    before = set(psutil.Process().children())
    return lambda: set(psutil.Process().children()) - before


def found(engine, blocks, finish=True):
    batches = [batch for block in blocks for batch in engine.feed(block)]
    return [each for batch in (*batches, *(engine.finish() if finish else ())) for each in detections(batch)]


def test_the_worker_changes_nothing_even_if_it_is_killed(recogniser, new_children, monkeypatch):
    monkeypatch.setattr(inference, "_WORTH_A_PROCESS_S", float("inf"))
    with Engine(RATE_HZ, 0.0, recogniser) as engine:
        alone = found(engine, BLOCKS)
        assert len(alone) >= 33 and not new_children()
        engine.start_worker().result()
        with monkeypatch.context() as patch:
            patch.setattr(inference, "_MOST_WAITING", 1000)
            patch.setattr(inference.Future, "cancel", lambda _: False)
            patch.setattr(inference, "extract_features", None)  # so every burst must go to the worker
            assert found(engine, BLOCKS) == alone
        early = found(engine, BLOCKS[:15], finish=False)
        (worker,) = new_children()
        worker.kill()
        assert early + found(engine, BLOCKS[15:]) == alone
    assert not new_children()


def test_a_dropped_scan_leaves_no_process(recogniser, new_children, monkeypatch):
    monkeypatch.setattr(inference, "_WORTH_A_PROCESS_S", 0)
    monkeypatch.setattr(inference, "_WORTH_A_PROCESS", 0)
    scan = scan_stream(Stream(iter(BLOCKS), RATE_HZ), recogniser)
    next(scan)
    assert len(new_children()) == 1
    del scan
    assert not new_children()
