import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeosr import Prediction, Steadiness
from edgeosr.tracking.motion import compute_signature
from edgeosr.tracking.observations import Observation
from edgeosr.tracking.smoothing import PredictionSmoother

THRESHOLD = 0.5
VECTOR_SIZE = 28 * 28 * 3
# A script has one character for each frame. A lowercase letter is a class, its uppercase the same
# image scored as unknown, "?" and "#" are two unknown items, and "~" is a belt in fast motion.
PREDICTIONS = {
    ".": Prediction("empty", None, "a", 0.9),
    "!": Prediction("fault", None, None, None),
    **{symbol: Prediction("unknown", None, "a", 0.8) for symbol in "?#~"},
    **{name: Prediction("known", name, name, 0.3) for name in "abc"},
    **{name: Prediction("unknown", None, name.lower(), 0.55) for name in "ABC"},
}
STATE_SYMBOLS = {"empty": ".", "unknown": "?", "fault": "!"}


def make_vector(symbol, frame_index=0):
    seed = 1000 + frame_index if symbol == "~" else ord(symbol.lower())
    vector = np.random.default_rng(seed).normal(size=VECTOR_SIZE)
    return vector / np.linalg.norm(vector)


def run_script(script, features=None, signatures=None, noise=0.05, reported_labels=(), **options):
    """Return the events as text, and the smoothed predictions as a script."""
    smoother = PredictionSmoother(Steadiness(**options), reported_labels)
    generator, transitions, smoothed = np.random.default_rng(0), [], ""
    for index, symbol in enumerate(script):
        feature = make_vector(symbol, index) if features is None else features[index]
        signature = feature if signatures is None else signatures[index]
        vectors = [
            np.empty(0)
            if symbol == "!"
            else vector + noise / VECTOR_SIZE**0.5 * generator.normal(size=VECTOR_SIZE)
            for vector in (feature, signature)
        ]
        observation = Observation(index, index, PREDICTIONS[symbol], *vectors)
        transitions += smoother.add_observation(observation, THRESHOLD)
        smoothed += smoother.prediction.label or STATE_SYMBOLS[smoother.prediction.state]
    transitions += smoother.close_vote(THRESHOLD)
    return [f"{event_type} {result.label}" for event_type, result in transitions], smoothed


SCRIPTS = {
    "identical items with gaps": ("..aaaaaaaa..aaaaaaaa..", "arrived a, arrived a"),
    "partly visible at both ends": ("..??aaaaaa??..", "arrived a"),
    "misclassified frames": ("..aabaacaa..", "arrived a"),
    "one false empty frame": ("..aaaa.aaaaaa..", "arrived a"),
    "too short": ("....a....?a....", ""),
    "fast unknown": ("..???..", "arrived None"),
    "replaced": ("aaaaaaaabbbbbbbb", "arrived a, changed b"),
    "replaced by unknown": ("aaaaaaaa????????", "arrived a, changed None"),
    "unknown after unknown": ("?????#####", "arrived None, changed None"),
    "identical after motion": ("aaaaa~~~aaaaa", "arrived a, changed a"),
    "identical unknown after motion": ("?????~~~~~~?????", "arrived None, changed None"),
    "identical after one moving frame": ("aaaaaa~aaaaaa", "arrived a, changed a"),
    "at the threshold": ("aaaaaa" + "AAAAAAAAAAaaaaaaa" * 9, "arrived a"),
    "above the threshold permanently": ("aaaaaa" + "A" * 95, "arrived a, changed None"),
    "ends while undecided": ("..aaa", "arrived a"),
    "ends while the next is undecided": ("aaaaa~~~???", "arrived a, changed None"),
    "ends while an item leaves": ("aaaaa~~~~", "arrived a"),
    "fault": ("aaaaaa!!!aaaaaa", "arrived a, fault None, recovered a"),
    "fault while undecided": ("..aaa!aaaaa", "arrived a, fault None, recovered a"),
    "replaced during a fault": (
        "???!#####",
        "arrived None, fault None, recovered None, changed None",
    ),
}


@pytest.mark.parametrize(("script", "expected"), SCRIPTS.values(), ids=SCRIPTS)
def test_each_item_emits_one_event(script, expected):
    assert ", ".join(run_script(script)[0]) == expected


@pytest.mark.parametrize("cover", ["shadow", "hand", "flash"])
def test_covered_item_that_has_not_moved_emits_no_second_event(cover):
    item = np.random.default_rng(0).integers(70, 180, (7, 7, 3), np.uint8)
    item = item.repeat(4, axis=0).repeat(4, axis=1)
    covered_thumbnails = [item.copy() for _ in range(5)]
    for index, thumbnail in enumerate(covered_thumbnails):
        columns = slice(4 * index, 4 * index + 10)
        if cover == "flash":
            thumbnail[:] = 255
        else:
            thumbnail[:12, columns] = thumbnail[:12, columns] // 2 if cover == "shadow" else 230
    thumbnails = [item] * 6 + covered_thumbnails[: 1 if cover == "flash" else 5] + [item] * 20
    signatures = list(map(compute_signature, thumbnails))
    assert run_script("?" * len(signatures), signatures=signatures, noise=0)[0] == ["arrived None"]


def test_key_frame_of_static_scene_emits_no_event():
    script = ("a" * 30 + "A" * 30) * 3
    features = [make_vector("a") + 0.0007 * symbol.isupper() for symbol in script]
    assert run_script(script, features, noise=0)[0] == ["arrived a"]


def test_unknown_item_emits_event_while_codec_sharpens_it():
    script = "aaaaaa??????bbbbbb"
    signatures = list(map(make_vector, script))
    features = [signature + 0.001 * index for index, signature in enumerate(signatures)]
    events, _ = run_script(script, features, signatures, noise=0)
    assert events == ["arrived a", "changed None", "changed b"]


def test_unstable_unknown_item_emits_event_after_timeout():
    features = [make_vector("?") + np.sin(index / 3) * make_vector("b") for index in range(110)]
    signatures = [make_vector("~", index) for index in range(110)]
    smoother = PredictionSmoother(Steadiness())
    observations = (
        Observation(index, index, PREDICTIONS["?"], *vectors)
        for index, vectors in enumerate(zip(features, signatures, strict=True))
    )
    counts = [len(smoother.add_observation(observation, THRESHOLD)) for observation in observations]
    assert (sum(counts), sum(counts[:89])) == (1, 0)


@pytest.mark.parametrize("frame_count", [50, 150])
def test_slowly_entering_item_is_never_reported_as_unknown(frame_count):
    ramp = np.linspace(0, 1, frame_count)
    fractions = np.concatenate([ramp, np.ones(20), ramp[::-1]])
    script = "".join(
        "." if fraction < 0.05 else "?" if fraction < 0.7 else "a" for fraction in fractions
    )
    features = [x * make_vector("a") + (1 - x) * make_vector(".") for x in fractions]
    # A signature is unrelated to its start after a fifth of the crop.
    positions = 8 * np.cumsum(np.abs(np.diff(fractions, prepend=0)))
    signatures = [np.cos(x) * make_vector("b") + np.sin(x) * make_vector("c") for x in positions]
    assert run_script(script, features, signatures, noise=0.02)[0] == ["arrived a"]


def test_only_an_unchanged_image_keeps_its_label():
    assert run_script("..?..aaaaaAa.a!a???bb")[1] == "..?..aaaaaaa.a!a???bb"


@given(st.lists(st.tuples(st.sampled_from("abc?#~.!"), st.integers(1, 12))))
def test_no_frame_has_the_label_of_another_item(runs):
    script = "".join(symbol * count for symbol, count in runs)
    assert run_script(script)[1] == script.replace("#", "?").replace("~", "?")


@given(st.lists(st.tuples(st.sampled_from("ab?#"), st.integers(5, 20), st.integers(2, 12))))
def test_every_resting_item_emits_one_event_with_its_label(items):
    script = "".join(symbol * rest + "~" * motion for symbol, rest, motion in items)
    labels = [event.split()[1] for event in run_script(script)[0]]
    assert labels == [str(PREDICTIONS[symbol].label) for symbol, *_ in items]


@pytest.mark.parametrize(
    ("script", "expected"),
    [("aaaaaaa", []), ("bbbbb", ["arrived b"]), ("a..aaaaa", ["arrived a"])],
)
def test_label_reported_by_overlapping_track_is_not_repeated(script, expected):
    assert run_script(script, reported_labels=["a"])[0] == expected


def test_departures_are_emitted_on_request():
    assert run_script("..aaaaaa..", departures=True)[0] == ["arrived a", "left a"]


@given(st.text("abc?.", max_size=30))
def test_window_of_one_frame_changes_no_prediction(script):
    assert run_script(script, frames=1)[1] == script


@given(st.lists(st.tuples(st.text("abc?ABC", min_size=3, max_size=9), st.integers(2, 5))))
def test_short_items_emit_one_event_each_whatever_their_predictions(items):
    events, _ = run_script("".join(item + "." * gap for item, gap in items))
    assert [event.split()[0] for event in events] == ["arrived"] * len(items)
