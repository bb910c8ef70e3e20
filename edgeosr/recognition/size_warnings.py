"""Warnings that sizes decide between classes, and that the camera's scale may have changed."""

import threading
from collections import deque
from collections.abc import Collection

import numpy as np

from edgeosr.openset.classifier import OpenSetClassifier
from edgeosr.progress import format_names, log

_WINDOW_LENGTH = 40
_MAX_REJECTED_COUNT = 8
_REMEDY = "run `edgeosr calibrate` with site images of these classes"


def log_size_class_changes(
    classifier: OpenSetClassifier, previous_size_classes: Collection[str] = ()
) -> None:
    """Warn if `classifier` starts or stops separating some of its classes by size."""
    size_classes = set(classifier.size_classes)
    if classifier.size_rule and not size_classes <= set(previous_size_classes):
        pairs = zip(classifier.size_classes, classifier.size_rule.sizes, strict=True)
        log.warning(
            "These classes have the same appearance, so the item's size in pixels selects among "
            "them: %s. Unless all their images have the camera, distance and resolution of the "
            "site, %s.",
            ", ".join(f"{name!r} ({size:.0f})" for name, size in pairs),
            _REMEDY,
        )
    if names := sorted(set(previous_size_classes).intersection(classifier.classes) - size_classes):
        log.warning(
            "These classes are no longer separated by size, because it is not constant or no "
            "similar class has another: %s.",
            format_names(names),
        )


class SizeMonitor:
    """Warns once if many items of the size classes of `classifier` match no size. Thread-safe."""

    def __init__(self, classifier: OpenSetClassifier) -> None:
        self._class_names = classifier.size_classes
        self._rejections: deque[bool] = deque(maxlen=_WINDOW_LENGTH)
        self._has_warned = False
        self._lock = threading.Lock()

    def add_results(self, is_size_rejected: np.ndarray) -> None:
        """Record, for n items with the appearance of a size class, whether the size was wrong."""
        with self._lock:
            self._rejections.extend(is_size_rejected.tolist())
            if self._has_warned or sum(self._rejections) <= _MAX_REJECTED_COUNT:
                return
            self._has_warned = True
            log.warning(
                "%d of the last %d items with the appearance of %s matched none of their sizes, "
                "and are unknown. If the camera, distance or resolution differs from that of the "
                "stored images, other items can get the label of another size: %s.",
                sum(self._rejections),
                len(self._rejections),
                format_names(list(self._class_names)),
                _REMEDY,
            )
