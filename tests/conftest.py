import importlib
import json
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from edgeosr import Recognizer
from edgeosr.demo.conveyor import Conveyor
from edgeosr.imaging.dataset_writer import save_images
from tests import fake_gpu
from tests.helpers import KNOWN_PARTS, MjpegServer, make_jittered_frames, write_video
from tests.tile_belts import create_locating_bundle
from tests.tiles import copy_tile_bundle

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Pin each worker to its own cores, so that the libraries' thread pools do not compete."""
    if hasattr(config, "workerinput") and hasattr(os, "sched_setaffinity"):
        worker_index, worker_count = (
            int(config.workerinput["workerid"][2:]),
            config.workerinput["workercount"],
        )
        if cores := sorted(os.sched_getaffinity(0))[worker_index::worker_count]:
            os.sched_setaffinity(0, cores)
            os.environ["OMP_NUM_THREADS"] = str(len(cores))
            # NumPy is loaded already, and has counted the cores.
            importlib.import_module("threadpoolctl").threadpool_limits(len(cores))


@pytest.fixture(scope="session")
def grocery():
    """The grocery dataset's directory, and the class split of trial 0."""
    data_directory = Path(os.environ.get("EDGEOSR_DATA", "/nonexistent"))
    if not (data_directory / "grocery").is_dir():
        pytest.skip("needs the grocery images in EDGEOSR_DATA; see calib/README.md")
    return data_directory / "grocery", json.loads((data_directory / "splits.json").read_text())[
        "grocery"
    ][0]


@pytest.fixture(scope="session")
def parts(tmp_path_factory):
    """A dataset of rendered parts."""
    directory = tmp_path_factory.mktemp("data") / "parts"
    conveyor = Conveyor(seed=1)
    for part in KNOWN_PARTS:
        save_images([conveyor.render_image(part) for _ in range(16)], directory / part)
    return directory


@pytest.fixture(scope="session")
def frames():
    """Frames of specimens that no bundle here has seen, by part."""
    conveyor = Conveyor(seed=1)
    for _ in range(16 * len(KNOWN_PARTS)):
        conveyor.render_image("nut")
    return {
        part: [conveyor.render_image(part) for _ in range(10)] for part in (*KNOWN_PARTS, "gear")
    }


@pytest.fixture(scope="session")
def background_frames():
    """Frames of the empty belt."""
    conveyor = Conveyor(seed=1)
    return [conveyor.render_background() for _ in range(12)]


@pytest.fixture(scope="session")
def belt_video(tmp_path_factory, frames):
    """A bolt for ten frames, then a gear for ten."""
    video_frames = make_jittered_frames(frames["bolt"][0], 10) + make_jittered_frames(
        frames["gear"][0], 10
    )
    return write_video(tmp_path_factory.mktemp("video") / "belt.avi", video_frames)


@pytest.fixture(scope="session")
def parts_run(tmp_path_factory, parts):
    from edgeosr.train.options import TrainOptions
    from edgeosr.train.trainer import train

    return train(parts, tmp_path_factory.mktemp("run") / "parts.run", TrainOptions(epochs=0))


@pytest.fixture(scope="session")
def exported_bundle(request, tmp_path_factory):
    """The bundle of `parts`. An install without torch is given one in EDGEOSR_TEST_BUNDLE."""
    if prebuilt_path := os.environ.get("EDGEOSR_TEST_BUNDLE"):
        return Path(prebuilt_path)
    from edgeosr.export.from_run import export_run

    run_directory = request.getfixturevalue("parts_run")
    return export_run(run_directory, tmp_path_factory.mktemp("bundle") / "parts.bundle")


@pytest.fixture
def bundle(exported_bundle, tmp_path):
    """A copy that the test may change."""
    return Path(shutil.copytree(exported_bundle, tmp_path / "parts.bundle"))


@pytest.fixture
def tile_bundle(tmp_path):
    return copy_tile_bundle(tmp_path)


@pytest.fixture
def recognizer(bundle):
    with Recognizer.open(bundle) as opened_recognizer:
        yield opened_recognizer


@pytest.fixture(scope="session")
def other_model(tmp_path_factory, parts):
    """A bundle of `parts` with another network: the same backbone, on smaller images."""
    if prebuilt_path := os.environ.get("EDGEOSR_TEST_OTHER_BUNDLE"):
        return Path(prebuilt_path)
    from edgeosr.export.from_run import export_run
    from edgeosr.train.options import TrainOptions
    from edgeosr.train.trainer import train

    directory = tmp_path_factory.mktemp("other")
    run_directory = train(parts, directory / "run", TrainOptions(size=160, epochs=0))
    return export_run(run_directory, directory / "other.bundle")


@pytest.fixture
def stream(frames):
    """A live MJPEG stream of gears on loopback."""
    with MjpegServer(frames["gear"]) as server:
        yield server


@pytest.fixture
def fake_trt(monkeypatch, tmp_path):
    """A machine with TensorRT and a GPU, both fake. Its CUDA is `fake_trt.cuda`."""
    return fake_gpu.install(monkeypatch, tmp_path / "cache")


@pytest.fixture(scope="session")
def original_locating_bundle(tmp_path_factory):
    return create_locating_bundle(tmp_path_factory.mktemp("locating"))


@pytest.fixture
def locating_tile_bundle(original_locating_bundle, tmp_path):
    """A copy that the test may change."""
    return Path(shutil.copytree(original_locating_bundle, tmp_path / "locating.bundle"))
