"""Adding the features of augmentations and synthetic views to the samples of their images."""

from dataclasses import replace

import numpy as np

from edgeosr.openset.folds import FOLD_COUNT, NEVER_HELD_OUT
from edgeosr.openset.samples import Samples

# Added to the fold of a sample that is held out with its fold, but does not set the threshold.
UNCALIBRATED_FOLD_OFFSET = 2 * FOLD_COUNT


def append_variants(samples: Samples, image_indices: np.ndarray, variants: np.ndarray) -> Samples:
    """Return the n `samples`, followed by v variants that are held out with their images.

    The variants of a trained image are synthetic views. An item in the camera resembles a view more
    than it resembles the training image, so the first view and the image exchange their rows. Only
    that view sets the threshold, which keeps the number of held-out images true.

    Args:
        samples: The images.
        image_indices: (v,) the row of each variant's image.
        variants: (v, d) features.
    """
    combined = samples + replace(samples[image_indices], features=variants, sizes=np.array(np.nan))
    view_indices = np.flatnonzero(~samples.registered[image_indices])
    view_rows = len(samples) + view_indices
    image_rows, first_indices = np.unique(image_indices[view_indices], return_index=True)
    combined.features[image_rows] = variants[view_indices[first_indices]]
    combined.features[view_rows[first_indices]] = samples.features[image_rows]
    held_out_rows = view_rows[combined.folds[view_rows] != NEVER_HELD_OUT]
    combined.folds[held_out_rows] += UNCALIBRATED_FOLD_OFFSET
    return combined
