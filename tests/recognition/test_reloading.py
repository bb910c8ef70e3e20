"""Loading a changed bundle in the background."""

import gc
import os
import shutil
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from edgeosr import EdgeOSRError, Recognizer
from edgeosr.recognition import reloading
from edgeosr.recognition.changes import rename_class
from edgeosr.recognition.model import LoadedModel
from tests.helpers import wait_until
from tests.tiles import make_tiles

[RED_TILE] = make_tiles("red", 1, seed=1)
TIMEOUT_SECONDS = 20


class SlowLoad:
    """Replaces `LoadedModel.load` by one that blocks until released, and opens a new engine."""

    def __init__(self):
        self.started, self.released = threading.Event(), threading.Event()
        self.engine_references = []
        self._load = LoadedModel.load

    def __call__(self, bundle, backend, threads, previous=None):
        if previous:
            self.started.set()
            assert self.released.wait(TIMEOUT_SECONDS)
        model = self._load(bundle, backend, threads)
        self.engine_references.append(weakref.ref(model.embedder.engine))
        return model

    def start(self, bundle):
        """Change `bundle`, and wait until its recognizer is inside the load."""
        rename_class(bundle, "red", "crimson")
        assert self.started.wait(TIMEOUT_SECONDS)

    def count_live_engines(self):
        gc.collect()
        return sum(reference() is not None for reference in self.engine_references)


@pytest.fixture
def slow_load(monkeypatch):
    monkeypatch.setattr(LoadedModel, "load", load := SlowLoad())
    yield load
    load.released.set()


def open_with_thread(bundle):
    """Return a new recognizer and the thread that it started."""
    previous_threads = set(threading.enumerate())
    recognizer = Recognizer.open(bundle)
    [thread] = set(threading.enumerate()) - previous_threads
    return recognizer, thread


def test_predictions_use_previous_model_during_slow_load(tile_bundle, slow_load):
    with Recognizer.open(tile_bundle) as recognizer:
        previous_model = recognizer.model
        slow_load.start(tile_bundle)
        assert recognizer.model is previous_model
        assert recognizer.predict(RED_TILE).nearest == "red"
        slow_load.released.set()
        wait_until(lambda: recognizer.predict(RED_TILE).nearest == "crimson")
        assert previous_model.predict_with_features([RED_TILE])[0].nearest[0] == "red"


def test_idle_recognizer_sees_change_within_quarter_second(tile_bundle):
    def is_change_seen(old_name, new_name):
        rename_class(tile_bundle, old_name, new_name)
        time.sleep(0.25)
        return recognizer.predict(RED_TILE).nearest == new_name

    with Recognizer.open(tile_bundle) as recognizer:
        # A busy machine may delay one load. Loading on demand would fail every attempt.
        names = ["red", "red 1", "red 2", "red 3"]
        assert any(map(is_change_seen, names, names[1:]))


@pytest.mark.parametrize(
    "method",
    [
        pytest.param(Recognizer.reload, id="reload"),
        pytest.param(lambda recognizer: recognizer.remove("green"), id="remove"),
        pytest.param(lambda recognizer: recognizer.calibrate(false_reject=0.1), id="calibrate"),
    ],
)
def test_reload_and_own_changes_wait_for_load(tile_bundle, slow_load, method):
    with Recognizer.open(tile_bundle) as recognizer, ThreadPoolExecutor(1) as pool:
        slow_load.start(tile_bundle)
        future = pool.submit(method, recognizer)
        time.sleep(0.1)
        assert not future.done()
        slow_load.released.set()
        future.result(TIMEOUT_SECONDS)
        assert "crimson" in recognizer.classes


def test_replaced_engine_is_released(tile_bundle, slow_load):
    slow_load.released.set()
    with Recognizer.open(tile_bundle) as recognizer:
        slow_load.start(tile_bundle)
        wait_until(lambda: "crimson" in recognizer.classes)
        assert len(slow_load.engine_references) > 1
        wait_until(lambda: slow_load.count_live_engines() == 1)


def test_close_during_load_leaves_no_thread_or_engine(tile_bundle, slow_load):
    recognizer, thread = open_with_thread(tile_bundle)
    slow_load.start(tile_bundle)
    threading.Timer(0.1, slow_load.released.set).start()
    recognizer.close()
    assert not thread.is_alive()
    assert (len(slow_load.engine_references), slow_load.count_live_engines()) == (2, 0)
    recognizer.close()
    recognizer.reload()
    with pytest.raises(EdgeOSRError, match="closed"):
        recognizer.predict(RED_TILE)


@pytest.mark.parametrize("is_loading", [False, True], ids=["idle", "loading"])
def test_dropped_recognizer_leaves_no_thread_or_engine(tile_bundle, slow_load, is_loading):
    recognizer, thread = open_with_thread(tile_bundle)
    if is_loading:
        slow_load.start(tile_bundle)
    del recognizer
    slow_load.released.set()
    thread.join(TIMEOUT_SECONDS)
    assert not thread.is_alive()
    assert slow_load.count_live_engines() == 0


def test_model_outlives_dropped_recognizer(tile_bundle):
    model = Recognizer.open(tile_bundle).model
    assert model.predict_with_features([RED_TILE])[0].nearest[0] == "red"


def test_missing_bundle_is_logged_once_and_reloaded_when_restored(tile_bundle, tmp_path, caplog):
    replacement = shutil.copytree(tile_bundle, tmp_path / "replacement")
    rename_class(replacement, "red", "crimson")
    with Recognizer.open(tile_bundle) as recognizer:
        tile_bundle.rename(tmp_path / "moved")
        wait_until(lambda: "Continuing with" in caplog.text)
        time.sleep(2 * reloading._RETRY_INTERVAL_SECONDS)
        assert recognizer.predict(RED_TILE).nearest == "red"
        with pytest.raises(EdgeOSRError, match="does not exist"):
            recognizer.reload()
        replacement.rename(tile_bundle)
        wait_until(lambda: "crimson" in recognizer.classes)
    assert sum(str(tile_bundle) in message for message in caplog.messages) == 1


def test_unexpected_load_error_does_not_end_polling(tile_bundle, monkeypatch, caplog):
    def raise_error(*arguments):
        raise RuntimeError("driver failure")

    with Recognizer.open(tile_bundle) as recognizer:
        with monkeypatch.context() as patch:
            patch.setattr(LoadedModel, "load", raise_error)
            rename_class(tile_bundle, "red", "crimson")
            wait_until(lambda: "RuntimeError: driver failure" in caplog.text)
        wait_until(lambda: "crimson" in recognizer.classes)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
def test_forked_child_follows_bundle_and_unclosed_recognizer_exits(tile_bundle):
    script = """
import os, sys, time
from edgeosr import Recognizer
from edgeosr.recognition.changes import rename_class

recognizer = Recognizer.open(sys.argv[1], threads=1)
if os.fork() == 0:
    rename_class(recognizer.bundle, "red", "crimson")
    deadline = time.monotonic() + 20
    while "crimson" not in recognizer.classes and time.monotonic() < deadline:
        time.sleep(0.05)
    os._exit("crimson" not in recognizer.classes)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    subprocess.run([sys.executable, "-c", script, tile_bundle], check=True, timeout=60)
