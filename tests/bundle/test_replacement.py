"""Replacing a bundle's directory under Windows' rule that an open file blocks the rename."""

import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from edgeosr import Recognizer, files
from edgeosr.bundle.inbox import Inbox
from edgeosr.bundle.replacement_lock import is_being_replaced
from edgeosr.bundle.transactions import read_current_revision
from edgeosr.recognition.changes import rename_class, undo_change
from edgeosr.recognition.model_update import update_bundle

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="lists open files through /proc")


def has_open_file(directory):
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if descriptor.readlink().is_relative_to(directory):
                return True
    return False


@pytest.fixture
def refused_renames(monkeypatch):
    """Refuse renames as Windows does. Return the refused paths."""
    refused_paths = []

    def rename(source, target, original=os.rename):
        if has_open_file(source):
            refused_paths.append(source)
            error = PermissionError(13, "Access is denied", str(source))
            error.winerror = 5
            raise error
        original(source, target)

    monkeypatch.setattr(files, "_exchange_directories", lambda *paths: False)
    monkeypatch.setattr(Path, "rename", rename)
    monkeypatch.setattr(Path, "replace", rename)
    return refused_paths


@pytest.fixture
def new_bundle(tile_bundle, tmp_path):
    return shutil.copytree(tile_bundle, tmp_path / "new")


def test_update_and_undo_rename_no_open_database(
    refused_renames, tile_bundle, new_bundle, tmp_path
):
    Inbox(tile_bundle).create()
    with Recognizer.open(tile_bundle):
        update_bundle(tile_bundle, new_bundle)
        assert undo_change(tile_bundle) == "update to 'new'"
    assert refused_renames == []
    assert {path.name for path in tmp_path.iterdir()} == {tile_bundle.name, "new"}


def test_rename_is_retried_while_a_reader_has_the_store_open(
    refused_renames, tile_bundle, new_bundle
):
    reader = sqlite3.connect(tile_bundle / "classes.sqlite")
    with ThreadPoolExecutor(1) as pool:
        update = pool.submit(update_bundle, tile_bundle, new_bundle)
        while not (refused_renames or update.done()):
            wait([update], timeout=0.02)
        reader.close()
        update.result()
    assert refused_renames
    assert read_current_revision(tile_bundle).is_update


def test_rename_that_is_always_refused_leaves_the_old_bundle(
    refused_renames, tile_bundle, new_bundle, monkeypatch
):
    monkeypatch.setattr(files, "_RENAME_TIMEOUT_SECONDS", 0.05)
    old_revision = read_current_revision(tile_bundle)
    with (tile_bundle / "model.onnx").open("rb"), pytest.raises(PermissionError):
        update_bundle(tile_bundle, new_bundle)
    assert (read_current_revision(tile_bundle), is_being_replaced(tile_bundle)) == (
        old_revision,
        False,
    )


@pytest.mark.slow
def test_writes_just_before_the_rename_reach_the_new_bundle(
    refused_renames, tile_bundle, new_bundle, monkeypatch
):
    Inbox(tile_bundle).create()
    writes, updating_thread = [], threading.current_thread()

    def start_writes(*paths):
        assert threading.current_thread() is updating_thread
        writes.append(pool.submit(rename_class, tile_bundle, "red", "crimson"))
        writes.append(pool.submit(Inbox(tile_bundle).add, b"jpeg", np.ones(2), "model", 0, 9))
        wait(writes, timeout=1)
        return False

    monkeypatch.setattr(files, "_exchange_directories", start_writes)
    with ThreadPoolExecutor(2) as pool:
        update_bundle(tile_bundle, new_bundle)
    assert [write.exception() for write in writes] == [None, None]
    assert len(Inbox(tile_bundle).list_entries()) == 1
    assert "crimson" in read_current_revision(tile_bundle).classes
    undo_change(tile_bundle)
    assert read_current_revision(tile_bundle).is_update


def test_writer_that_waits_for_the_store_lock_reaches_the_new_bundle(
    refused_renames, tile_bundle, new_bundle, monkeypatch
):
    writes = []

    def start_write(*arguments):
        writes.append(pool.submit(rename_class, tile_bundle, "red", "crimson"))
        wait(writes, timeout=0.5)

    monkeypatch.setattr("edgeosr.recognition.model_update.require_passed", start_write)
    with ThreadPoolExecutor(1) as pool:
        update_bundle(tile_bundle, new_bundle)
    assert writes[0].result() == ("red", "crimson")
    assert "crimson" in read_current_revision(tile_bundle).classes
    assert (tile_bundle / "previous").is_dir()


@pytest.mark.slow
def test_lock_of_a_killed_process_is_released(tile_bundle):
    script = (
        "import sys, pathlib\n"
        "from edgeosr.bundle.replacement_lock import hold_replacement_lock\n"
        "with hold_replacement_lock(pathlib.Path(sys.argv[1])):\n"
        "    print(flush=True)\n"
        "    sys.stdin.read()\n"
    )
    command = [sys.executable, "-c", script, tile_bundle]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert is_being_replaced(tile_bundle)
        process.kill()
    assert not is_being_replaced(tile_bundle)
    assert rename_class(tile_bundle, "red", "crimson") == ("red", "crimson")
