import shlex

import pytest

from edgeosr.imaging.codec import encode_image
from tests.helpers import run_edgeosr

pytestmark = pytest.mark.slow

BUNDLE_OPTION = "--bundle parts.bundle"


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("train empty", "empty has no subdirectory with images"),
        ("train missing", "missing does not exist"),
        ("train broken --size 5", "size must be"),
        ("train broken --loss middle", "no loss 'middle'"),
        ("train broken --weights a.pt", "does not record the model's preprocessing"),
        ("export a.onnx --data broken", "does not record the model's preprocessing"),
        ("export a.onnx --data broken --preprocess imagenet", "no file a.onnx"),
        ("build --bundle empty", "empty is not a bundle"),
        ("export empty", "empty is not a run"),
        ("export", "no run in the working directory"),
        ("export empty --false-reject 5", "false-reject rate"),
        (f"predict empty {BUNDLE_OPTION}", "empty contains no images"),
        (f"predict missing {BUNDLE_OPTION}", "missing does not exist"),
        (f"predict broken/a/half.png {BUNDLE_OPTION}", "half.png is not a readable image"),
        ("predict broken --bundle empty", "empty is not a bundle"),
        ("predict broken --bundle missing", "missing does not exist"),
        (f"eval empty {BUNDLE_OPTION}", "no subdirectory with images"),
        (f"eval broken {BUNDLE_OPTION}", "half.png is not a readable image"),
        (f"run --source 97 {BUNDLE_OPTION}", "Cannot open camera 97"),
        (f"run --source missing.mp4 {BUNDLE_OPTION}", "no file missing.mp4"),
        (f"run --source text.mp4 {BUNDLE_OPTION}", "not a readable video"),
        (f"run --source belt.avi --video belt.avi {BUNDLE_OPTION}", "exists already"),
        (f"register-class gear {BUNDLE_OPTION}", "Specify images or a video"),
        (f"register-class gear broken {BUNDLE_OPTION}", "half.png is not a readable image"),
        ("register-class gear --source 97 --bundle empty", "not a bundle"),
        (f"classes remove gear {BUNDLE_OPTION}", "no class 'gear'"),
        (f"copy empty/.. {BUNDLE_OPTION}", "exists already"),
        (f"calibrate {BUNDLE_OPTION}", "Pass a directory of site images"),
        (f"calibrate broken {BUNDLE_OPTION}", "No directory in broken is named after a class"),
        ("capture gear --source 97", "Cannot open camera 97"),
        ("capture ../gear --source belt.avi", "cannot name a directory"),
    ],
)
def test_invalid_input_prints_one_error_line(
    tmp_path, bundle, belt_video, frames, command_line, cause
):
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken/a").mkdir(parents=True)
    (tmp_path / "broken/a/half.png").write_bytes(encode_image(frames["nut"][0])[:5000])
    (tmp_path / "text.mp4").write_text("no video")
    (tmp_path / "belt.avi").symlink_to(belt_video)
    paths_before = set(tmp_path.rglob("*"))
    result = run_edgeosr(*shlex.split(command_line), cwd=tmp_path, status=1)
    [line] = result.stderr.splitlines()
    assert line.startswith("error: ")
    assert cause in line
    assert (result.stdout, set(tmp_path.rglob("*"))) == ("", paths_before)


def test_dead_stream_prints_one_line_without_password(bundle, stream):
    stream.on.clear()
    url = stream.url.replace("//", "//user:hunter2@")
    [line] = run_edgeosr("run", "--source", url, "--bundle", bundle, status=1).stderr.splitlines()
    assert f"127.0.0.1:{stream.server_port}~" in line
    assert "delivers no frames" in line


def test_invalid_option_prints_one_line():
    [line] = run_edgeosr("run", "--size", "big", status=2).stderr.splitlines()
    assert "1280x720" in line


def test_working_directory_is_never_replaced(tile_bundle, tmp_path):
    (tmp_path / "here").mkdir()
    result = run_edgeosr("copy", ".", "--bundle", tile_bundle, cwd=tmp_path / "here", status=1)
    assert "is the working directory" in result.stderr
