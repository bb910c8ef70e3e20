import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from edgeosr import Recognizer
from edgeosr.openset.vectors import normalize_rows
from edgeosr.report.tsne import compute_tsne_positions
from tests.helpers import make_blobs, parse_json_lines, require_program, run_edgeosr
from tests.tiles import write_tile_dataset

pytestmark = pytest.mark.slow

MARKUP_NAME = "<img src=x onerror=alert(1)>\"'&amp;"


def test_report_is_self_contained_and_escapes_names(tile_bundle, tmp_path):
    Recognizer.open(tile_bundle).rename("green", MARKUP_NAME)
    data = write_tile_dataset(tmp_path / "data", ["red", "green", "cyan"], 6, seed=3)
    shutil.copytree(data / "green", data / MARKUP_NAME)
    [metrics] = parse_json_lines(run_edgeosr("eval", data, "--report", "--json", cwd=tmp_path))
    low, high = metrics["false_reject_interval"]
    assert low <= metrics["false_reject_rate"] < high
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require_program("chromium"))
        page, requested_urls = browser.new_page(), []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert f"The unknown “green” is labeled “{MARKUP_NAME}”: 6 images" in page.inner_text(
            "body"
        )
        assert (page.locator("svg").count(), page.locator("script").count()) == (4, 0)
        assert page.evaluate("[...document.images].map(x => x.naturalWidth)") == [160] * 4
    assert [url for url in requested_urls if not url.startswith("data:")] == [page.url]


@pytest.mark.parametrize("color", ["red", "cyan"], ids=["no unknowns", "no knowns"])
def test_single_image_report_overwrites_only_reports(tile_bundle, tmp_path, color):
    data, user_file = write_tile_dataset(tmp_path / "data", [color], 1), tmp_path / "mine.html"
    for _ in range(2):
        run_edgeosr("eval", data, "--report", cwd=tmp_path)
    assert "nan" not in (tmp_path / "report.html").read_text().partition("</style>")[2]
    user_file.write_text("<!doctype html>")
    assert (
        "is not an edgeosr report"
        in run_edgeosr("eval", data, "--report", user_file, cwd=tmp_path, status=1).stderr
    )


def test_tsne_preserves_nearest_neighbors():
    features, labels = make_blobs(6, 20)
    positions = compute_tsne_positions(normalize_rows(features))
    distances = np.linalg.norm(positions[:, None] - positions, axis=2) + np.eye(len(positions))
    assert np.all(labels[distances.argmin(axis=1)] == labels)


@pytest.mark.parametrize("count", [1, 2, 3, 20])
def test_tsne_of_identical_vectors_is_in_range(count):
    positions = compute_tsne_positions(np.ones((count, 4), np.float32))
    assert positions.shape == (count, 2)
    assert np.all((positions >= 0) & (positions <= 1))
