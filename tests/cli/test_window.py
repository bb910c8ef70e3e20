import shutil
import subprocess

import numpy as np
import pytest

from tests.helpers import NO_DISPLAY, build_argv, parse_json_lines, run_edgeosr, wait_until

pytestmark = pytest.mark.slow

WIDTH, HEIGHT = 800, 600


@pytest.fixture
def display(tmp_path):
    """Yield the environment of a virtual display, and the path of its framebuffer."""
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    argv = ["Xvfb", "-displayfd", "1", "-noreset", "-nolisten", "tcp", "-fbdir", tmp_path]
    screen = ["-screen", "0", f"{WIDTH}x{HEIGHT}x24"]
    with subprocess.Popen([*argv, *screen], stdout=subprocess.PIPE, text=True) as server:
        display_number = server.stdout.readline().strip()
        yield NO_DISPLAY | {"DISPLAY": f":{display_number}"}, tmp_path / "Xvfb_screen0"
        server.terminate()


def test_window_shows_prediction_and_q_stops_run(bundle, stream, display):
    del stream.jpegs[1:]
    env, framebuffer_path = display

    def count_orange_pixels():
        pixels = np.frombuffer(
            framebuffer_path.read_bytes()[-4 * WIDTH * HEIGHT :], np.uint8
        ).reshape(-1, 4)
        return (pixels[:, :3] == (30, 130, 255)).all(axis=1).sum()

    argv = build_argv("run", "--source", stream.url, "--bundle", bundle)
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE) as process:
        try:
            wait_until(lambda: count_orange_pixels() > 5000)
            subprocess.run(
                ["xdotool", "mousemove", "400", "300", "sleep", "0.3", "key", "q"], env=env
            )
            assert process.wait(timeout=20) == 0
        finally:
            process.kill()


def test_window_writes_nothing_to_json_output(bundle, belt_video, display):
    result = run_edgeosr(
        "run", "--source", belt_video, "--bundle", bundle, "--json", env=display[0]
    )
    assert len(parse_json_lines(result)) == 20
    assert "Cannot open a window" not in result.stderr
