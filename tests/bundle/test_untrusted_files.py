"""Files from an untrusted source are rejected with a message, and cannot access other files."""

import io
import json
import resource
import sqlite3
import subprocess
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from edgeosr import EdgeOSRError, InputError, OpenSetClassifier, Recognizer
from edgeosr.bundle.manifest import compute_model_hash
from edgeosr.bundle.packs import read_pack
from edgeosr.pipeline.settings import Settings
from tests.helpers import build_argv, make_blobs
from tests.tiles import FORMAT_1, copy_tile_bundle, make_tiles

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)
FUZZ_SETTINGS = settings(max_examples=120)


def mutate_json(data, value):
    """Replace one part of a JSON value, at any depth."""
    if not (value and isinstance(value, dict | list)) or data.draw(st.integers(0, 5)) == 0:
        return data.draw(JSON_VALUES)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value[key] = mutate_json(data, value[key])
    return value


def execute_sql(bundle, statement, *parameters):
    with closing(sqlite3.connect(bundle / "classes.sqlite")) as database, database:
        return database.execute(statement, parameters).fetchall()


def try_predict(bundle):
    """Return True if `bundle` predicts a class, and False if it raises `EdgeOSRError`."""
    try:
        with Recognizer.open(bundle) as recognizer:
            assert recognizer.predict(make_tiles("red", 1)[0]).nearest in recognizer.classes
    except EdgeOSRError:
        return False
    return True


def fuzz(try_input, *strategies):
    """Call `try_input` on generated arguments. It must accept some of them and reject others."""
    outcomes = set()

    @FUZZ_SETTINGS
    @given(st.tuples(*strategies))
    def run_example(arguments):
        with tempfile.TemporaryDirectory() as directory:
            outcomes.add(try_input(Path(directory), *arguments))

    run_example()
    assert outcomes == {True, False}


@pytest.mark.slow
def test_mutated_manifest_is_rejected_or_usable():
    def try_manifest(directory, data):
        path = copy_tile_bundle(directory) / "manifest.json"
        path.write_text(json.dumps(mutate_json(data, json.loads(path.read_bytes()))))
        return try_predict(path.parent)

    fuzz(try_manifest, st.data())


@pytest.mark.slow
def test_mutated_revision_is_rejected_or_usable():
    def try_revision(directory, data):
        bundle = copy_tile_bundle(directory)
        [(text,)] = execute_sql(bundle, "SELECT contents FROM revisions ORDER BY id DESC LIMIT 1")
        contents = json.dumps(mutate_json(data, json.loads(text)))
        execute_sql(bundle, "UPDATE revisions SET contents = ?", contents)
        return try_predict(bundle)

    fuzz(try_revision, st.data())


@pytest.mark.slow
def test_mutated_pack_is_rejected_or_usable():
    def try_pack(directory, data, byte_edits):
        buffer, path = io.BytesIO(), directory / "mutated.pack"
        with zipfile.ZipFile(FORMAT_1 / "pack.zip") as source, zipfile.ZipFile(buffer, "w") as pack:
            for name in source.namelist():
                contents = source.read(name)
                if name == "pack.json" and not byte_edits:
                    contents = json.dumps(mutate_json(data, json.loads(contents)))
                pack.writestr(name, contents)
        for offset, byte in byte_edits:
            buffer.getbuffer()[offset] = byte
        path.write_bytes(buffer.getvalue())
        try:
            images = read_pack(path).images
        except InputError:
            return False
        assert all(crop.startswith(b"\x89PNG") for crops in images.values() for crop in crops)
        return True

    byte_edits = st.lists(st.tuples(st.integers(-600, 200), st.integers(0, 255)), max_size=3)
    fuzz(try_pack, st.data(), byte_edits)


# For each TOML header: how to get its table, and the type of each key that may follow it alone.
SETTINGS_TABLES = {
    "": (lambda root: root, {"bundle": Path}),
    "[[sources]]\nsource = 'x'": (
        lambda root: root.sources[0],
        {"size": tuple, "fps": float, "regions": dict},
    ),
    "[[sources]]": (lambda root: root.sources[0], {"source": str}),
    "[events]": (lambda root: root.events, {"file": Path, "steady": int}),
    "[mqtt]": (lambda root: root.mqtt, {"url": str}),
    "[inbox]": (lambda root: root.inbox, {"size": int}),
}


@pytest.mark.slow
def test_arbitrary_setting_is_rejected_or_has_its_declared_type():
    def try_setting(directory, header, key, value):
        path = directory / "settings.toml"
        path.write_text(f"{header}\n{key} = {value}\n")
        try:
            root = Settings.read(path)
        except InputError as error:
            assert str(path) in str(error)
            return False
        get_table, types_by_key = SETTINGS_TABLES[header]
        assert key in types_by_key
        assert isinstance(getattr(get_table(root), key), types_by_key[key])
        return True

    keys = ["bundle", "source", "size", "fps", "regions", "file", "url", "ca", "steady"]
    edge_cases = ['"~nobody-here/x"', '"a\\u0000"', "[" * 5000, "9" * 5000]
    values = JSON_VALUES.map(json.dumps) | st.sampled_from(edge_cases)
    fuzz(try_setting, st.sampled_from(list(SETTINGS_TABLES)), st.sampled_from(keys), values)


@pytest.mark.parametrize("name", ["classes.sqlite", "inbox.sqlite", "plans", "previous"])
def test_symbolic_link_is_rejected(tile_bundle, tmp_path, name):
    outside = tmp_path / "outside"
    if (tile_bundle / name).exists():
        (tile_bundle / name).rename(outside)
    (tile_bundle / name).symlink_to(outside)
    with pytest.raises(EdgeOSRError, match=f"{name} is a link"):
        Recognizer.open(tile_bundle)


@pytest.mark.parametrize("cause", ["another file", "compiled code"])
def test_model_with_external_data_or_compiled_code_is_rejected(tile_bundle, cause):
    model = onnx.load(tile_bundle / "model.onnx")
    if cause == "another file":
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], "secret")
    else:
        model.graph.node[0].op_type = "EPContext"
    (tile_bundle / "model.onnx").write_bytes(model.SerializeToString())
    manifest, sha256 = tile_bundle / "manifest.json", compute_model_hash(model.SerializeToString())
    manifest.write_text(json.dumps(json.loads(manifest.read_bytes()) | {"model_sha256": sha256}))
    execute_sql(tile_bundle, "UPDATE model SET sha256 = ?", sha256)
    with pytest.raises(EdgeOSRError, match=f"unsafe: .*{cause}"):
        Recognizer.open(tile_bundle)


def test_store_with_trigger_is_rejected(tile_bundle):
    execute_sql(tile_bundle, "CREATE TRIGGER t AFTER INSERT ON fits BEGIN DELETE FROM photos; END")
    with pytest.raises(EdgeOSRError, match="more than plain tables"):
        Recognizer.open(tile_bundle)


def test_journal_that_names_a_super_journal_is_rejected(tile_bundle):
    (tile_bundle / "classes.sqlite-journal").write_bytes(
        b"../other" + bytes.fromhex("d9d505f920a163d7")
    )
    with pytest.raises(EdgeOSRError, match="names a file outside"):
        Recognizer.open(tile_bundle)


def test_stored_arrays_are_never_unpickled(tile_bundle):
    blob = io.BytesIO()
    np.savez(blob, origin=np.array([print], dtype=object))
    execute_sql(tile_bundle, "UPDATE fits SET arrays = ?", blob.getvalue())
    with pytest.raises(EdgeOSRError, match="damaged"):
        Recognizer.open(tile_bundle)


def test_too_many_classes_are_rejected():
    with pytest.raises(InputError, match="limit is 2,000"):
        OpenSetClassifier.fit(*make_blobs(2001, 1))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("predict huge.png", "over 120 megapixels"),
        ("predict long.jpg", "over 512 MB"),
        ("classes unpack bomb.pack", "expands beyond the size limit"),
        ("run --config long.jpg", "over 1 MB"),
        (f"register-class {'x' * 201} huge.png", "1 to 200 characters"),
        ("run --inbox-size 5001", "1 to 5000 crops"),
    ],
    ids=lambda value: value[:20],
)
@pytest.mark.slow
def test_oversized_input_is_rejected_within_resource_limits(tile_bundle, command, cause):
    directory = tile_bundle.parent
    Image.new("1", (12_000, 12_000)).save(directory / "huge.png", compress_level=1)
    with (directory / "long.jpg").open("wb") as file:
        file.truncate(2**30)
    with zipfile.ZipFile(directory / "bomb.pack", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("pack.json", b" " * 2**22)

    def limit_resources():
        resource.setrlimit(resource.RLIMIT_DATA, (600 << 20, 600 << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    argv = build_argv(*command.split(), "--threads", 1)
    result = subprocess.run(
        argv, cwd=directory, preexec_fn=limit_resources, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert cause in result.stderr.splitlines()[-1]
