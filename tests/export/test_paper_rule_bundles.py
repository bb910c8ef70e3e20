import numpy as np
import pytest

from edgeosr import InputError, Recognizer
from edgeosr.export.from_run import export_run
from edgeosr.export.options import ExportOptions
from edgeosr.export.standalone import export_standalone
from edgeosr.imaging.image_files import list_images, read_image
from edgeosr.train.run import Run

pytestmark = pytest.mark.slow

PAPER_OPTIONS = ExportOptions(rule="paper")


def test_paper_rule_bundle_predicts_and_reports_its_limits(
    cached_conversion, parts_run, parts, tmp_path, caplog
):
    recognizer = Recognizer.open(export_run(parts_run, tmp_path / "b", PAPER_OPTIONS))
    held_out = np.array(Run.read(parts_run).folds) == 0
    predictions = recognizer.predict_batch(map(read_image, list_images(parts)))
    # With 12 images per class, the rule accepts exactly the images that it was fitted on.
    np.testing.assert_array_equal(predictions.known, ~held_out)
    assert f"rejects {held_out.sum()} of {held_out.sum()} held-out" in caplog.text
    assert not recognizer.calibration.measured

    nut = read_image(list_images(parts / "nut")[0])
    recognizer.rename("nut", "a nut")
    assert recognizer.predict(nut).nearest == "a nut"
    with pytest.raises(InputError, match="default rule"):
        recognizer.register("other", [nut])
    with pytest.raises(InputError, match="default rule"):
        export_standalone(tmp_path / "b", tmp_path / "one.onnx")


def test_paper_rule_export_rejects_bundle_with_registered_classes(
    cached_conversion, parts_run, recognizer, bundle, frames
):
    recognizer.register("gear", frames["gear"][:2])
    with pytest.raises(InputError, match="paper's rule"):
        export_run(parts_run, bundle, PAPER_OPTIONS)
    assert "gear" in Recognizer.open(bundle).classes
