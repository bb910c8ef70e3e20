"""Converting stored item sizes to the scale of the camera that took the site images."""

from dataclasses import dataclass

import numpy as np

from edgeosr.openset.samples import Samples
from edgeosr.openset.size_rule import MIN_TOLERANCE, is_constant
from edgeosr.openset.vectors import group_rows_by_class


@dataclass(frozen=True, eq=False)
class SiteSizes:
    """The sizes of n samples in pixels of the site's camera.

    Attributes:
        sizes: (n,) sizes; NaN where the site images contradict the stored size.
        has_stale_registrations: True if they contradict the registered images of some class.
    """

    sizes: np.ndarray
    has_stale_registrations: bool


def convert_to_site_sizes(samples: Samples, site_mask: np.ndarray) -> SiteSizes:
    """Return the sizes of `samples` at the scale of the site images in the (n,) `site_mask`.

    The training images are assumed to share one camera, so one factor converts all of them, also
    those of classes without site images. If no single factor fits the site images, the training
    sizes are discarded. Registered images can be older or newer than a change of the camera, so
    they are never rescaled, and are discarded where the site images of their class disagree.
    """
    log_sizes, sizes = np.log(samples.sizes), samples.sizes.copy()
    is_measured = ~np.isnan(sizes)
    log_factors: list[float] = []
    has_stale_registrations = False
    for class_rows in group_rows_by_class(samples.labels):
        rows = class_rows[is_measured[class_rows]]
        site_log_sizes, other_rows = log_sizes[rows[site_mask[rows]]], rows[~site_mask[rows]]
        if not len(site_log_sizes):
            continue
        is_registered = samples.registered[other_rows]
        trained_rows, registered_rows = other_rows[~is_registered], other_rows[is_registered]
        if len(trained_rows) and is_constant(log_sizes[trained_rows]):
            log_factors.extend(site_log_sizes - np.median(log_sizes[trained_rows]))
        if len(registered_rows):
            offset = np.median(site_log_sizes) - np.median(log_sizes[registered_rows])
            if abs(offset) > MIN_TOLERANCE / 2:
                sizes[registered_rows], has_stale_registrations = np.nan, True
    if log_factors:
        is_consistent = is_constant(np.array(log_factors))
        sizes[~samples.registered] *= np.exp(np.median(log_factors)) if is_consistent else np.nan
    return SiteSizes(sizes, has_stale_registrations)
