"""The camera loop, on 1080p videos."""

import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import cv2
import numpy as np

from edgeosr import Recognizer, Source, Steadiness, watch
from edgeosr.imaging.preprocessing import preprocess_frame
from speed.inputs import Inputs
from speed.timing import Comparison, build_command, time_interleaved

# How often the console's page polls for a frame.
_POLL_SECONDS = 0.08


def measure_moving_scene(inputs: Inputs) -> Iterator[Comparison]:
    video, embedder = inputs.get_moving_video(), Recognizer.open(inputs.bundle).model.embedder
    count, image, rates = (
        _decode_video(video),
        preprocess_frame(inputs.create_frames(1)[0], embedder.preprocessing),
        [],
    )
    decoding, engine, _ = time_interleaved(
        partial(_decode_video, video),
        lambda: [embedder.engine.infer(image[None]) for _ in range(count)],
        lambda: rates.append(_measure_frame_rate(inputs, video)),
        rounds=7,
    )
    ours, milliseconds_scale = 1000 / np.median(rates), 1000 / count
    yield Comparison(
        "`run` on a 1080p video",
        "decoding plus the engine",
        ours,
        milliseconds_scale * (decoding + engine),
        "ms",
        1,
    )
    yield Comparison(
        "`run` on a 1080p video",
        "the slower of the two",
        ours,
        milliseconds_scale * max(decoding, engine),
        "ms",
    )


def measure_static_scene(inputs: Inputs) -> Iterator[Comparison]:
    video, recognizer, event_sequences = (
        inputs.get_static_video(),
        Recognizer.open(inputs.bundle),
        set(),
    )

    def run_loop(every_frame: bool) -> None:
        with Source(video) as source:
            scenes = watch(recognizer, source, steadiness=Steadiness(every_frame=every_frame))
            event_sequences.add(
                tuple(
                    (event.type, event.label, event.frame)
                    for scene in scenes
                    for event in scene.events
                )
            )

    jobs = partial(_decode_video, video), partial(run_loop, False), partial(run_loop, True)
    # As `run` does.
    cv2.setNumThreads(1)
    decoding, gated_time, ungated_time = time_interleaved(*jobs, rounds=5, clock=time.process_time)
    cv2.setNumThreads(-1)
    events = "the same events" if len(event_sequences) == 1 else "OTHER EVENTS"
    operation = f"CPU time of a still scene, after decoding ({events})"
    yield Comparison(
        operation, "every frame computed", gated_time - decoding, ungated_time - decoding, "s", 5
    )


def measure_console_and_mqtt(inputs: Inputs) -> Iterator[Comparison]:
    """This needs the `mosquitto` program."""
    video, broker_port, console_port = (
        inputs.get_moving_video(),
        _find_free_port(),
        _find_free_port(),
    )
    with ExitStack() as stack:
        stack.callback(
            subprocess.Popen(["mosquitto", "-p", str(broker_port)], stderr=subprocess.DEVNULL).kill
        )
        extra_arguments = "--mqtt", f"mqtt://127.0.0.1:{broker_port}", "--console", console_port
        rates = [
            (
                _measure_frame_rate(inputs, video, *extra_arguments, polled_port=console_port),
                _measure_frame_rate(inputs, video),
            )
            for _ in range(3)
        ]
    yield Comparison(
        "`run` with the console open and MQTT",
        "`run` alone",
        *1000 / np.median(rates, axis=0),
        "ms",
        0.9,
    )


def _decode_video(video: Path) -> int:
    capture = cv2.VideoCapture(video)
    return sum(1 for _ in iter(lambda: capture.read()[0], False))


def _measure_frame_rate(
    inputs: Inputs, video: Path, *extra_arguments: object, polled_port: int | None = None
) -> float:
    """Return the rate that the command reports, which excludes start-up."""
    count = int(cv2.VideoCapture(video).get(cv2.CAP_PROP_FRAME_COUNT))
    argv = "run", "--source", video, "--bundle", inputs.bundle, "--frames", count, "--no-window"
    redirections = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        build_command(*argv, *extra_arguments), text=True, **redirections
    ) as process:
        try:
            while polled_port and process.poll() is None:
                _poll_view(polled_port)
                time.sleep(_POLL_SECONDS)
            return float(process.stderr.read().partition(" frames at ")[2].split()[0])
        finally:
            process.send_signal(signal.SIGTERM)


def _poll_view(port: int) -> None:
    with closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        try:
            connection.request("GET", "/api/view")
            connection.getresponse().read()
        except OSError:
            return


def _find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
