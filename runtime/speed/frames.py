"""Latency from a frame to its prediction, through the Python API."""

import json
from collections.abc import Iterator
from functools import partial

import numpy as np

from edgeosr import Recognizer
from edgeosr.engines.onnx_runtime import resolve_thread_count
from edgeosr.imaging.preprocessing import preprocess_frame
from edgeosr.parallel import map_with_prefetch
from speed import peer_models, peers
from speed.inputs import Inputs
from speed.timing import Comparison, measure_frame_times, time_interleaved

_OPERATION = "1080p frame to decision"


def measure_frame(inputs: Inputs) -> Iterator[Comparison]:
    ours, threads, frames = (
        Recognizer.open(inputs.bundle),
        resolve_thread_count(),
        inputs.create_frames(16),
    )
    classes, embedder, model = len(ours.classes), ours.model.embedder, inputs.get_tuned_model()
    image = preprocess_frame(frames[0], embedder.preprocessing)
    times = measure_frame_times(
        {
            "ours": ours.predict,
            "engine": lambda frame: embedder.engine.infer(image[None]),
            "PyTorch": peers.create_pytorch_ood_pipeline(classes, threads),
            **{
                name: peers.create_hand_tuned_pipeline(model, name, classes, threads)
                for name in peers.ENGINES
            },
        },
        frames,
    )
    weights, engine = (
        inputs.get_trained_path("peer-0.safetensors"),
        min(peers.ENGINES, key=times.get),
    )
    auroc = inputs.get_or_create(
        "tuned-auroc",
        lambda temporary_path: temporary_path.write_text(
            f"{peer_models.measure_tuned_auroc(model, weights, inputs.trial, threads):.3f}"
        ),
    )
    our_auroc = json.loads(inputs.get_trained_path("default-0.json").read_text())["AUROC"]
    operation = f"{_OPERATION} (AUROC {our_auroc:.3f})"
    tuned = f"hand-tuned ResNet-18 INT8 on {engine} (AUROC {auroc.read_text()})"
    yield Comparison(
        operation, "PyTorch, ResNet-34, pytorch-ood", times["ours"], times["PyTorch"], "ms", 20
    )
    yield Comparison(operation, tuned, times["ours"], times[engine], "ms", 2)
    yield Comparison(
        _OPERATION, "our engine call alone", times["ours"], times["engine"], "ms", 1 / 1.2
    )


def measure_batch(inputs: Inputs) -> Iterator[Comparison]:
    """Time a batch. Each peer runs sequentially or in parallel, whichever is faster."""
    ours, threads, frames = (
        Recognizer.open(inputs.bundle),
        resolve_thread_count(),
        4 * inputs.create_frames(16),
    )
    classes, model = len(ours.classes), inputs.get_tuned_model()
    factories = {"PyTorch": partial(peers.create_pytorch_ood_pipeline, classes)}
    factories |= {
        name: partial(peers.create_hand_tuned_pipeline, model, name, classes)
        for name in peers.ENGINES
    }

    def run_in_parallel(pipelines: list[peers.Pipeline]) -> None:
        def run_shard(index: int) -> list[object]:
            return list(map(pipelines[index], frames[index :: len(pipelines)]))

        list(map_with_prefetch(run_shard, range(len(pipelines))))

    configurations = [(name, count) for name in factories for count in (1, threads)]
    peer_pipelines = (
        [factories[name](threads // count) for _ in range(count)] for name, count in configurations
    )
    jobs = (
        partial(ours.predict_batch, frames),
        *(partial(run_in_parallel, pipelines) for pipelines in peer_pipelines),
    )
    our_time, *peer_times = 1000 / len(frames) * np.array(time_interleaved(*jobs))
    operation = f"{len(frames)} such frames at once, each"
    yield Comparison(
        operation, "PyTorch, ResNet-34, pytorch-ood", our_time, min(peer_times[:2]), "ms", 20
    )
    yield Comparison(operation, "hand-tuned ResNet-18 INT8", our_time, min(peer_times[2:]), "ms", 2)


def measure_many_classes(inputs: Inputs) -> Iterator[Comparison]:
    pipelines = {
        str(n): Recognizer.open(inputs.get_synthetic_bundle(n)).predict for n in (1000, 10)
    }
    large_time, small_time = measure_frame_times(pipelines, inputs.create_frames(32)).values()
    yield Comparison(
        "a frame among 1,000 classes", "among 10", large_time, small_time, "ms", 1 / 1.15
    )


def measure_accurate_preset(inputs: Inputs) -> Iterator[Comparison]:
    ours = Recognizer.open(inputs.get_trained_path("accurate.bundle")).model.embedder
    resnet = inputs.get_or_create("resnet34.onnx", peer_models.export_resnet34)
    peer, blob = (
        peers.ENGINES["ONNX Runtime"](resnet, resolve_thread_count()),
        np.ones((1, 3, 224, 224), "f"),
    )
    images = [preprocess_frame(frame, ours.preprocessing) for frame in inputs.create_frames(8)]
    times = measure_frame_times(
        {"ours": lambda image: ours.engine.infer(image[None]), "peer": lambda _: peer(blob)}, images
    )
    yield Comparison("the accurate preset's network", "ResNet-34 in fp32", *times.values(), "ms", 1)
