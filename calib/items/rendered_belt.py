"""Seeded rendering of a conveyor belt that carries cut-out items, with ground truth."""

import json
import subprocess
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import cv2
import numpy as np

# name: (BGR mean, relative standard deviation of the grain, of the streaks, of the stains,
# relative depth of the transverse seams)
TEXTURES = {
    "black_rubber": ((44, 42, 40), 0.10, 0.08, 0.05, 0.0),
    "green_pvc": ((84, 122, 44), 0.03, 0.05, 0.04, 0.0),
    "blue_modular": ((170, 104, 44), 0.03, 0.02, 0.03, 0.25),
    "white_fabric": ((212, 216, 218), 0.03, 0.015, 0.02, 0.0),
    "grey_steel": ((134, 130, 128), 0.03, 0.07, 0.04, 0.10),
}

# Longest side of an item as a fraction of the frame height: 15 such items fit without contact.
_ITEM_SIDE_RANGE = (0.13, 0.20)
# Minimum distance between items that do not touch, as a fraction of the frame height.
_MIN_GAP = 0.015
_RAIL_HEIGHT = 0.04
_SHADOW_OFFSET, _SHADOW_SIGMA, _SHADOW_DEPTH = 0.018, 0.010, 0.4
_VIGNETTING, _LIGHT_AMPLITUDE, _LIGHT_PERIOD_FRAMES = 0.25, 0.12, 600
_NOISE_SIGMA = 3.0
# The cut-outs are JPEG files, so their white surround has ringing down to about this level.
_MIN_WHITE_LEVEL = 232


@dataclass(frozen=True)
class Sprite:
    """A cut-out: its class `label` and its (height, width, 4) uint8 BGRA `image`."""

    label: str
    image: np.ndarray


@dataclass(frozen=True)
class BeltFrame:
    """A frame and the ground truth of the n items of which any part is in view.

    Attributes:
        image: (height, width, 3) uint8 BGR.
        item_ids: (n,) int64, from 0 to `item_count` - 1.
        labels: The n class labels.
        boxes: (n, 4) float32 left, top, right, bottom, clipped to the frame, without shadows.
        is_whole: (n,) bool, whether the clipping left the box unchanged.
        is_touching: (n,) bool, whether the item is in contact with another.
    """

    image: np.ndarray
    item_ids: np.ndarray
    labels: tuple[str, ...]
    boxes: np.ndarray
    is_whole: np.ndarray
    is_touching: np.ndarray


@dataclass(frozen=True)
class Belt:
    """An H.264 `video`, with the ground truth of each of its frames."""

    video: Path
    frames: list[BeltFrame]


@dataclass
class _Item:
    """A rotated, scaled and tightly cropped sprite, positioned in belt coordinates."""

    label: str
    image: np.ndarray
    left: int = 0
    top: int = 0
    is_touching: bool = False


def read_known_classes(data_directory: Path) -> list[str]:
    """Return the known `fruits` classes that `splits.json` in `data_directory` lists."""
    return json.loads((data_directory / "splits.json").read_text())["fruits"][0]["known"]


def load_sprites(directory: Path, labels: Collection[str] | None = None) -> list[Sprite]:
    """Load the images on white in `directory`/CLASS/, of all classes or only of `labels`."""
    return [
        Sprite(path.parent.name, _remove_white_surround(cv2.imread(str(path))))
        for path in sorted(directory.glob("*/*"))
        if labels is None or path.parent.name in labels
    ]


def render_belt(
    sprites: Sequence[Sprite],
    *,
    frame_size: tuple[int, int] = (1280, 720),
    item_count: int = 100,
    touching_fraction: float = 0.0,
    texture: str = "green_pvc",
    seed: int = 0,
    items_in_view: float = 10,
    crossing_frames: int = 60,
    start_empty: bool = True,
) -> Iterator[BeltFrame]:
    """Yield the frames of a belt that moves to the right until the last item has left.

    Args:
        sprites: The cut-outs, sampled with replacement.
        frame_size: Width and height in pixels.
        item_count: The total number of items.
        touching_fraction: The fraction of items that are in contact with another, in pairs.
        texture: A key of `TEXTURES`.
        seed: Determines the belt, the items and the noise.
        items_in_view: The mean number of items in a frame.
        crossing_frames: The number of frames in which the belt advances by one frame width.
        start_empty: If False, the first frame is already full of items.
    """
    width, height = frame_size
    scene = _Scene(frame_size, texture, seed)
    random = np.random.default_rng([seed, 1])
    items = _arrange_items(
        sprites, item_count, touching_fraction, width / items_in_view, height, random
    )
    extents = np.array(
        [(i.left, i.top, i.left + i.image.shape[1], i.top + i.image.shape[0]) for i in items]
    ).reshape(-1, 4)
    if not items:
        return
    speed = max(1, round(width / crossing_frames))
    margin = round(height * (_SHADOW_OFFSET + 3 * _SHADOW_SIGMA))
    first_offset = -extents[:, 2].max() + (-margin - 2 * speed if start_empty else width - margin)
    last_offset = width - extents[:, 0].min() + 2 * speed
    layers: dict[int, tuple[np.ndarray, ...]] = {}
    for frame_index, offset in enumerate(range(first_offset, last_offset, speed)):
        boxes = extents + np.array([offset, 0, offset, 0])
        drawn_ids = np.flatnonzero((boxes[:, 2] > -margin) & (boxes[:, 0] < width + margin))
        layers = {i: layers.get(i) or _make_layers(items[i], height, margin) for i in drawn_ids}
        image = scene.crop_belt(offset)
        for i in drawn_ids:
            _blend_layer(image, boxes[i, 0] - margin, boxes[i, 1] - margin, layers[i][0])
        for i in drawn_ids:
            _blend_layer(image, boxes[i, 0], boxes[i, 1], *layers[i][1:])
        item_ids = np.flatnonzero((boxes[:, 2] > 0) & (boxes[:, 0] < width))
        clipped = np.clip(boxes[item_ids], 0, [width, height, width, height])
        yield BeltFrame(
            scene.expose_image(image, frame_index, random),
            item_ids,
            tuple(items[i].label for i in item_ids),
            clipped.astype(np.float32),
            (clipped == boxes[item_ids]).all(axis=1),
            np.array([items[i].is_touching for i in item_ids], dtype=bool),
        )


def render_empty_frames(
    frame_count: int,
    *,
    frame_size: tuple[int, int] = (1280, 720),
    texture: str = "green_pvc",
    seed: int = 0,
) -> list[np.ndarray]:
    """Return frames of the belt of `render_belt` with the same arguments, without items."""
    scene = _Scene(frame_size, texture, seed)
    random = np.random.default_rng([seed, 2])
    offsets = random.integers(2 * frame_size[0], size=frame_count)
    return [scene.expose_image(scene.crop_belt(x), i, random) for i, x in enumerate(offsets)]


def write_h264(images: Iterable[np.ndarray], path: Path, *, fps: int = 30, crf: int = 23) -> None:
    """Encode one or more (height, width, 3) BGR `images` to `path` with the ffmpeg command."""
    iterator = iter(images)
    first_image = next(iterator)
    height, width = first_image.shape[:2]
    command = [
        *f"ffmpeg -v error -y -f rawvideo -pix_fmt bgr24 -s {width}x{height} -r {fps} -i -".split(),
        *f"-c:v libx264 -preset veryfast -crf {crf} -pix_fmt yuv420p".split(),
        str(path),
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        assert process.stdin is not None
        for image in chain([first_image], iterator):
            process.stdin.write(image.tobytes())
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)


def write_belt(frames: Iterable[BeltFrame], video: Path) -> Belt:
    """Encode `frames` to `video`, and retain only their ground truth in memory."""
    annotations = []

    def extract_images() -> Iterator[np.ndarray]:
        for frame in frames:
            annotations.append(replace(frame, image=np.empty(0)))
            yield frame.image

    write_h264(extract_images(), video)
    return Belt(video, annotations)


class _Scene:
    """The periodic belt texture, the static rails, the illumination and the sensor."""

    def __init__(self, frame_size: tuple[int, int], texture: str, seed: int) -> None:
        width, height = frame_size
        random = np.random.default_rng([seed, 0])
        color, grain, streaks, stains, seam_depth = TEXTURES[texture]
        period = 2 * width
        shading = np.ones((height, period), np.float32)
        for amplitude, grid in ((grain, (1280, 360)), (streaks, (24, 120)), (stains, (28, 8))):
            noise = random.standard_normal(grid[::-1], dtype=np.float32)
            shading += amplitude * cv2.resize(
                noise, (period, height), interpolation=cv2.INTER_CUBIC
            )
        shading[:, np.arange(period) * 32 / period % 1 < 0.06] *= 1 - seam_depth
        belt = np.clip(shading[..., None] * np.float32(color), 0, 255).astype(np.uint8)
        rail_height = round(_RAIL_HEIGHT * height)
        belt[:rail_height] = belt[-rail_height:] = (156, 152, 150)
        self._belt = np.hstack([belt, belt[:, :width]])
        x, y = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
        vignette = 255 * (1 - _VIGNETTING * (x**2 + y**2) / 2)
        self._vignette = cv2.cvtColor(vignette.round().astype(np.uint8), cv2.COLOR_GRAY2BGR)
        noise = random.standard_normal((2 * height, width, 3), dtype=np.float32)
        self._noise = (_NOISE_SIGMA * noise).round().astype(np.int8)
        self._width, self._height = frame_size

    def crop_belt(self, offset: int) -> np.ndarray:
        """Return a copy of the belt in view after it has advanced by `offset` pixels."""
        start = -offset % (2 * self._width)
        return self._belt[:, start : start + self._width].copy()

    def expose_image(
        self, image: np.ndarray, frame_index: int, random: np.random.Generator
    ) -> np.ndarray:
        """Return `image` with vignetting, the light of `frame_index` and sensor noise."""
        gain = 1 + _LIGHT_AMPLITUDE * np.sin(2 * np.pi * frame_index / _LIGHT_PERIOD_FRAMES)
        image = cv2.multiply(image, self._vignette, scale=gain / 255)
        row = random.integers(self._height)
        return cv2.add(image, self._noise[row : row + self._height], dtype=cv2.CV_8U)


def _remove_white_surround(image: np.ndarray) -> np.ndarray:
    """Return `image` as BGRA, transparent where white pixels connect to its border."""
    is_white = np.pad(image.min(axis=2) >= _MIN_WHITE_LEVEL, 1, constant_values=True)
    _, components = cv2.connectedComponents(is_white.astype(np.uint8), connectivity=4)
    mask = (components != components[0, 0]).astype(np.uint8)
    # The erosion removes the outline, where the item is blended with white.
    mask = cv2.erode(cv2.morphologyEx(mask, cv2.MORPH_OPEN, None), None)[1:-1, 1:-1]
    _, components, stats, _ = cv2.connectedComponentsWithStats(mask)
    is_item = components == 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
    return np.dstack([image, 255 * is_item.astype(np.uint8)])


def _sample_item(sprites: Sequence[Sprite], height: int, random: np.random.Generator) -> _Item:
    """Return a random sprite at a random angle and size, with premultiplied alpha."""
    sprite = sprites[random.integers(len(sprites))]
    rows, columns = sprite.image.shape[:2]
    side = height * random.uniform(*_ITEM_SIDE_RANGE)
    center = np.array([columns, rows]) / 2
    matrix = cv2.getRotationMatrix2D(center, random.uniform(0, 360), side / max(rows, columns))
    canvas_side = round(1.5 * side)
    matrix[:, 2] += canvas_side / 2 - center
    premultiplied = cv2.cvtColor(sprite.image, cv2.COLOR_RGBA2mRGBA)
    image = cv2.warpAffine(premultiplied, matrix, (canvas_side, canvas_side))
    x, y, box_width, box_height = cv2.boundingRect((image[..., 3] > 127).astype(np.uint8))
    return _Item(sprite.label, image[y : y + box_height, x : x + box_width].copy())


def _has_contact(first: _Item, second: _Item, gap: int) -> bool:
    """Return whether the masks of two items are at most `gap` pixels apart."""
    x, y = second.left - first.left + gap, second.top - first.top + gap
    rows, columns = np.add(first.image.shape[:2], 2 * gap)
    if not (-second.image.shape[1] < x < columns and -second.image.shape[0] < y < rows):
        return False
    mask = np.pad(first.image[..., 3] > 127, gap)
    if gap:
        mask = cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 3) <= gap
    other = second.image[max(-y, 0) : rows - y, max(-x, 0) : columns - x, 3] > 127
    return bool((mask[max(y, 0) :, max(x, 0) :][: len(other), : other.shape[1]] & other).any())


def _arrange_items(
    sprites: Sequence[Sprite],
    item_count: int,
    touching_fraction: float,
    pitch: float,
    height: int,
    random: np.random.Generator,
) -> list[_Item]:
    """Return items at a mean spacing of `pitch` pixels, in approximate order of arrival."""
    pair_count = round(item_count * touching_fraction / 2)
    group_sizes = random.permutation([2] * pair_count + [1] * (item_count - 2 * pair_count))
    border, gap = round(1.5 * _RAIL_HEIGHT * height), round(_MIN_GAP * height)
    items: list[_Item] = []
    for group_size in group_sizes:
        group = [_sample_item(sprites, height, random) for _ in range(group_size)]
        if group_size == 2:
            _move_into_contact(*group, random.uniform(0, 2 * np.pi))
        origins = [(item.left, item.top) for item in group]
        min_top = border - min(item.top for item in group)
        max_top = height - border - max(item.top + len(item.image) for item in group)
        left = -pitch * (len(items) + random.uniform(-1.5, 1.5))
        while True:
            top = int(random.integers(min_top, max_top))
            for item, (x, y) in zip(group, origins, strict=True):
                item.left, item.top = round(left) + x, top + y
            # An item can only reach those that were arranged shortly before it.
            if not any(_has_contact(a, b, gap) for a in group for b in items[-40:]):
                break
            left -= gap
        items += group
    return items


def _move_into_contact(first: _Item, second: _Item, angle: float) -> None:
    """Move `second` towards the centre of `first` along `angle` until their masks overlap."""
    first.is_touching = second.is_touching = True
    centered = np.subtract(first.image.shape[1::-1], second.image.shape[1::-1]) / 2
    direction = np.array([np.cos(angle), np.sin(angle)])
    for distance in range(max(first.image.shape) + max(second.image.shape), -1, -1):
        second.left, second.top = (round(value) for value in centered + distance * direction)
        if _has_contact(first, second, 0):
            return


def _make_layers(item: _Item, height: int, margin: int) -> tuple[np.ndarray, ...]:
    """Return the shadow's transmittance (padded by `margin`), the item's, and its colour."""
    alpha = item.image[..., 3]
    offset = round(_SHADOW_OFFSET * height)
    shadow = np.pad(alpha, (margin + offset, margin - offset))
    shadow = cv2.GaussianBlur(shadow, (0, 0), _SHADOW_SIGMA * height)
    return (
        cv2.cvtColor((255 - _SHADOW_DEPTH * shadow).astype(np.uint8), cv2.COLOR_GRAY2BGR),
        cv2.cvtColor(255 - alpha, cv2.COLOR_GRAY2BGR),
        item.image[..., :3].copy(),
    )


def _blend_layer(
    image: np.ndarray,
    left: int,
    top: int,
    transmittance: np.ndarray,
    color: np.ndarray | None = None,
) -> None:
    """Multiply `image` in place by `transmittance` / 255 at `left`, `top`, and add `color`."""
    rows, columns = transmittance.shape[:2]
    target = image[max(top, 0) : max(top + rows, 0), max(left, 0) : max(left + columns, 0)]
    if target.size:
        x, y = max(-left, 0), max(-top, 0)
        window = np.s_[y : y + target.shape[0], x : x + target.shape[1]]
        blended = cv2.multiply(target, transmittance[window], scale=1 / 255)
        target[:] = blended if color is None else cv2.add(blended, color[window])
