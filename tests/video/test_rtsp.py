from itertools import islice

import pytest

from edgeosr import EdgeOSRError, Source, watch
from tests.helpers import make_jittered_frames, write_video
from tests.servers import RtspCamera

pytestmark = pytest.mark.slow


def test_rtsp_camera_reports_fault_and_reconnects_without_leaking_password(
    recognizer, frames, tmp_path, caplog
):
    camera = RtspCamera(
        tmp_path, write_video(tmp_path / "nut.avi", make_jittered_frames(frames["nut"][0], 30))
    )
    with Source(camera.url, patient=True) as source:
        scenes = islice(watch(recognizer, source), 3000)
        events = (event for scene in scenes for event in scene.events)
        assert next(events).type == "fault"
        with camera.run_server():
            assert [next(events).type, next(events).label] == ["recovered", "nut"]
            with pytest.raises(EdgeOSRError, match="address and password"):
                Source(camera.url.replace("hunter2", "wrong"))
        assert next(events).type == "fault"
        with camera.run_server():
            event = next(events)
    assert event.type == "recovered"
    assert event.source.startswith(f"rtsp://127.0.0.1:{camera.port}~")
    assert "hunter2" not in caplog.text
