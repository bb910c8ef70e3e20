import json
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeosr import EdgeOSRError, Recognizer
from edgeosr.bundle.store import create_store, open_store
from edgeosr.openset.classifier import fit_samples
from edgeosr.openset.decider import Decider
from edgeosr.openset.mahalanobis_rule import MahalanobisRule
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.openset.samples import Samples
from edgeosr.recognition.fitting import create_first_revision
from tests.helpers import make_blobs

CLASS_NAMES = st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1, max_size=12)


@given(st.lists(CLASS_NAMES, min_size=1, max_size=4, unique=True), st.integers(1, 5))
def test_samples_and_decider_round_trip_exactly(names, images_per_class):
    features, _ = make_blobs(len(names), images_per_class)
    labels = np.repeat(np.array(sorted(names), dtype=object), images_per_class)
    samples = Samples(features, labels, np.arange(len(labels)) % 4, np.zeros(len(labels), bool))
    classifier, _ = fit_samples(samples, 0.05)
    with tempfile.TemporaryDirectory(suffix="?#% ü") as directory:
        create_store(Path(directory), "hash")
        with open_store(Path(directory), write=True) as store:
            store.commit(
                create_first_revision(store, samples, Decider(classifier, classifier.rule))
            )
        with open_store(Path(directory)) as store:
            revision = store.read_revision()
            stored_samples, decider = store.read_samples(revision), store.read_decider(revision)
    for field, values in vars(samples).items():
        np.testing.assert_array_equal(getattr(stored_samples, field), values)
    assert decider.calibration == classifier.calibration
    assert list(decider.classifier.predict(features)) == list(classifier.predict(features))


def test_stored_rule_decides_instead_of_the_default_rule(tmp_path):
    features, labels = make_blobs(2, 40, width=4)
    samples = Samples(features, labels, np.arange(80) % 4, np.zeros(80, bool))
    rule = MahalanobisRule.fit(features, np.repeat([0, 1], 40))
    create_store(tmp_path, "hash")
    with open_store(tmp_path, write=True) as store:
        decider = Decider(fit_samples(samples, 0.05)[0], rule)
        revision = create_first_revision(store, samples, decider)
        stored_decider = store.read_decider(revision)
    assert (list(revision.fits), revision.rule_type) == (["rule", "paper"], MahalanobisRule)
    swapped_logits = np.eye(2)[np.repeat([1, 0], 40)]
    predictions = stored_decider.decide(ModelOutputs(features, swapped_logits))
    assert list(predictions.nearest) == list(labels[::-1])
    assert predictions.threshold == rule.compute_threshold(0.05)


def test_failed_transaction_is_rolled_back(tile_bundle):
    with pytest.raises(ZeroDivisionError), open_store(tile_bundle, write=True) as store:
        store.commit(replace(store.read_revision(), classes={}), undo_steps=0)
        raise ZeroDivisionError
    with open_store(tile_bundle) as store:
        assert "red" in store.read_samples(store.read_revision()).labels


def truncate_to_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def edit_manifest(bundle, **fields):
    path = bundle / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def edit_store(bundle, statement):
    with closing(sqlite3.connect(bundle / "classes.sqlite")) as database, database:
        database.execute(statement)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        pytest.param(
            lambda tile_bundle: (tile_bundle / "model.onnx").unlink(),
            "model.onnx is missing",
            id="no model",
        ),
        pytest.param(
            lambda tile_bundle: truncate_to_half(tile_bundle / "model.onnx"),
            "not the model",
            id="truncated model",
        ),
        pytest.param(
            lambda tile_bundle: (tile_bundle / "classes.sqlite").unlink(),
            "is missing",
            id="no store",
        ),
        pytest.param(
            lambda tile_bundle: truncate_to_half(tile_bundle / "classes.sqlite"),
            "damaged",
            id="truncated store",
        ),
        pytest.param(
            lambda tile_bundle: truncate_to_half(tile_bundle / "manifest.json"),
            "not a bundle",
            id="truncated manifest",
        ),
        pytest.param(
            lambda tile_bundle: edit_manifest(tile_bundle, format=3), "Upgrade edgeosr", id="newer"
        ),
        pytest.param(
            lambda tile_bundle: edit_manifest(tile_bundle, preprocessing=1),
            "wrong fields",
            id="bad field",
        ),
        pytest.param(
            lambda tile_bundle: edit_store(tile_bundle, "UPDATE model SET sha256 = 'x'"),
            "another model",
            id="mixed",
        ),
        pytest.param(
            lambda tile_bundle: edit_store(tile_bundle, "DELETE FROM fits"), "damaged", id="no rule"
        ),
        pytest.param(
            lambda tile_bundle: edit_store(tile_bundle, "DELETE FROM revisions"),
            "damaged",
            id="no revision",
        ),
    ],
)
def test_damaged_bundle_is_rejected_with_its_name(tile_bundle, damage, message):
    damage(tile_bundle)
    with pytest.raises(EdgeOSRError, match=message) as error_info:
        Recognizer.open(tile_bundle)
    assert tile_bundle.name in str(error_info.value)
