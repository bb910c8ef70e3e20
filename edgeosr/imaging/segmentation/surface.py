"""Estimation of the empty scene from one image that may contain items.

The dominant surface is a polynomial. What it does not explain is an item, except for fixed
structures, which reach the image border: stripes from one side to the opposite side (rails,
seams), and regions with a long contact with the border (a wall, the floor beside a table).
"""

import cv2
import numpy as np

from edgeosr.imaging.segmentation.contours import find_item_contours
from edgeosr.imaging.segmentation.downsampling import compute_working_size, downsample_frame
from edgeosr.imaging.segmentation.foreground import KERNEL_3X3, TOLERANCE, ReferenceImage

# Enough samples for the 10 coefficients of a cubic, and for a median that is stable within 3%.
_SAMPLE_COUNT = 3000
# The fit starts with a constant, so that it cannot bend towards items before they are excluded.
_DEGREE_SCHEDULE = (0, 1, 2, 2, 2, 3, 3)
_INLIER_SIGMAS = 3.0
# Lower limits of the luma and chroma deviation during the fit, in grey levels.
_MIN_FIT_SIGMA = np.array([2.5, 1.0])
# Medians of the absolute value of a 1-D and a 2-D standard normal variable.
_UNIT_MEDIANS = np.array([0.6745, 1.1774])
# Below the tolerance, so that a structure is modelled wherever it could pass for an item.
_OUTLIER_SCORE = round(0.7 * TOLERANCE)
# Noise and uneven light within one material, in grey levels plus a fraction of its brightness.
_COLOR_TOLERANCE_LEVELS, _COLOR_TOLERANCE_FRACTION = 8, 0.08
# A region with this fraction of the image area and of its convex hull is one item or a tray.
_MIN_LARGE_AREA, _MIN_SOLIDITY = 0.25, 0.8
# An ellipse fills 0.79 of its rectangle, and follows a side of its box only briefly.
_MIN_RECTANGULARITY, _MAX_FLAT_FRACTION = 0.92, 0.75
# Items and the rim cover at most this fraction of a tray. One region alone may be a label.
_MAX_TRAY_COVERAGE, _MIN_TRAY_ITEMS = 0.35, 2
# A row of items has gaps, and so has a long item between two rails;
# a stripe deviates from the surface along this fraction of its length.
_MIN_STRIPE_COVERAGE = 0.97
# A structure touches the border along these fractions of the short side and of its own outline.
_STRUCTURE_CONTACT = 0.45, 0.25
# A shorter contact suffices for a sliver or a corner. Half of a disc has 0.41 of its outline there.
_SLIVER_CONTACT = 0.1, 0.45
# The median filter removes items shorter than its radius, a fraction of the image side.
_MEDIAN_RADIUS, _MEDIAN_TAP_COUNT = 0.35, 21


def estimate_surface(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the scene behind the items in a (height, width, 3) uint8 BGR `image`.

    Returns:
        The `mean` and the (2,) `sigma` of a `ReferenceImage`.
    """
    mean, sigma = _fit_polynomial(image)
    is_outlier = _find_outliers(image, mean, sigma)
    outline = _find_large_convex_region(is_outlier)
    if outline is not None and _is_rounded(outline):
        # An item that fills the image touches the border without being a structure.
        return mean, sigma
    if outline is not None and (tray := _estimate_tray(image, is_outlier, outline)) is not None:
        window, tray_mean, sigma = tray
        mean = image.astype(np.float32)
        mean[window] = tray_mean
        return mean, sigma
    return _complete_surface(image, mean, sigma, is_outlier), sigma


def _find_large_convex_region(is_outlier: np.ndarray) -> np.ndarray | None:
    """Return the outline of a large, convex component of `is_outlier`, if there is one."""
    contours, _ = cv2.findContours(is_outlier, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    for contour in contours:
        area = cv2.contourArea(contour)
        if area >= max(
            _MIN_LARGE_AREA * is_outlier.size,
            _MIN_SOLIDITY * cv2.contourArea(cv2.convexHull(contour)),
        ):
            return contour
    return None


def _is_rounded(outline: np.ndarray) -> bool:
    """Return whether `outline` follows no side of its box, and is no rotated rectangle."""
    points = outline[:, 0]
    low, high = points.min(axis=0), points.max(axis=0)
    contacts = np.maximum((points == low).sum(axis=0), (points == high).sum(axis=0))
    is_rectangle = cv2.contourArea(outline) >= _MIN_RECTANGULARITY * np.prod(
        cv2.minAreaRect(outline)[1]
    )
    return not is_rectangle and bool((contacts[::-1] < _MAX_FLAT_FRACTION * (high - low)).all())


def _estimate_tray(
    image: np.ndarray, is_outlier: np.ndarray, outline: np.ndarray
) -> tuple[tuple[slice, slice], np.ndarray, np.ndarray] | None:
    """Return the window, `mean` and `sigma` of `outline` if it is a tray that holds items.

    A tray is a plain surface with several regions that differ from it and from what surrounds
    it. The holes of a plate show the surroundings, and a printed package is not plain.
    """
    x, y, width, height = cv2.boundingRect(outline)
    window = np.s_[y : y + height, x : x + width]
    crop = image[window]
    mean, sigma = _fit_polynomial(crop)
    is_crop_outlier = _find_outliers(crop, mean, sigma)
    if is_crop_outlier.mean() > _MAX_TRAY_COVERAGE:
        return None
    mean = _complete_surface(crop, mean, sigma, is_crop_outlier)
    contours = find_item_contours(ReferenceImage(mean, sigma).compute_deviation(crop))
    centers = [contour[:, 0].mean(axis=0).astype(int) for contour in contours]
    item_count = sum(int(is_outlier[y + row, x + column]) for column, row in centers)
    return (window, mean, sigma) if item_count >= _MIN_TRAY_ITEMS else None


def _complete_surface(
    image: np.ndarray, mean: np.ndarray, sigma: np.ndarray, is_outlier: np.ndarray
) -> np.ndarray:
    """Return the dominant surface `mean` with the structures and slivers among `is_outlier`."""
    extended_mean = _add_structures(image, mean, sigma, is_outlier)
    if extended_mean is not None:
        mean, is_outlier = extended_mean, _find_outliers(image, extended_mean, sigma)
    is_sliver = _find_border_regions(is_outlier, *_SLIVER_CONTACT)
    if is_sliver.any():
        cv2.copyTo(image.astype(np.float32), is_sliver, mean)
    return mean


def _add_structures(
    image: np.ndarray, mean: np.ndarray, sigma: np.ndarray, is_outlier: np.ndarray
) -> np.ndarray | None:
    """Return `mean` with the fixed structures among `is_outlier`, or None if there are none."""
    is_structure = _find_border_regions(is_outlier, *_STRUCTURE_CONTACT)
    is_stripe_row = _find_stripe_rows(is_outlier)
    is_stripe_column = _find_stripe_rows(is_outlier.T)
    if not (is_structure.any() or is_stripe_row.any() or is_stripe_column.any()):
        return None
    is_horizontal = is_stripe_row.mean() >= is_stripe_column.mean()
    axis, is_stripe, is_cross_stripe = (
        (1, is_stripe_row[:, None], is_stripe_column[None])
        if is_horizontal
        else (0, is_stripe_column[None], is_stripe_row[:, None])
    )
    median = _filter_median(image, axis)
    if is_cross_stripe.any():
        cross_median = _filter_median(image, 1 - axis)
        is_closer = cv2.absdiff(cross_median, image).max(2) < cv2.absdiff(median, image).max(2)
        cv2.copyTo(cross_median, (is_closer & is_cross_stripe).view(np.uint8), median)
    smoothed = cv2.medianBlur(image, 3)
    cv2.copyTo(smoothed, _find_border_runs(smoothed), median)
    is_structure |= is_stripe | is_cross_stripe
    is_structure &= cv2.dilate(_find_outliers(median, mean, sigma), KERNEL_3X3)
    return cv2.copyTo(median.astype(np.float32), is_structure, mean)


def _fit_polynomial(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the dominant surface of `image` and the (2,) deviation of its pixels."""
    size = compute_working_size(image.shape, _SAMPLE_COUNT)
    samples = downsample_frame(image, size, cv2.INTER_NEAREST_EXACT)
    colors = samples.reshape(-1, 3).astype(np.float32)
    y, x = (axis.ravel() for axis in np.meshgrid(*map(_make_axis, size[::-1]), indexing="ij"))
    is_inlier = _select_seed_samples(samples).ravel()
    for degree in _DEGREE_SCHEDULE:
        powers = [(i, j) for i in range(degree + 1) for j in range(degree + 1 - i)]
        design = np.stack([x**i * y**j for i, j in powers], axis=1)
        rows = design[is_inlier]
        # The ridge term keeps the polynomial flat where there are no inliers.
        ridge = np.diag([0.0] + [1e-3 * len(rows)] * (len(powers) - 1))
        coefficients = np.linalg.solve(rows.T @ rows + ridge, rows.T @ colors[is_inlier])
        fitted = np.clip(design @ coefficients, 0, 255).astype(np.float32).reshape(samples.shape)
        reference = ReferenceImage(fitted, np.zeros(2, np.float32))
        residuals = np.abs(np.dstack(reference.compute_residuals(samples))).reshape(-1, 2)
        sigma = np.median(residuals[is_inlier], axis=0) / _UNIT_MEDIANS
        is_inlier = (residuals <= _INLIER_SIGMAS * np.maximum(sigma, _MIN_FIT_SIGMA)).all(axis=1)
    mean = cv2.resize(fitted, image.shape[1::-1], interpolation=cv2.INTER_LINEAR)
    return mean, sigma.astype(np.float32)


def _make_axis(length: int) -> np.ndarray:
    """Return the centres of `length` pixels that span -1 to 1."""
    return (2 * np.arange(length) + 1) / length - 1


def _select_seed_samples(samples: np.ndarray) -> np.ndarray:
    """Return a mask of the (height, width, 3) `samples` that have the surface's colour.

    The surface is the colour that is both frequent and spread over the image. Frequency alone
    would select an item that fills the image, and the border alone would select a frame around
    a tray.
    """
    colors = samples.reshape(-1, 3).astype(np.int16)
    candidates = colors[np.linspace(0, len(colors) - 1, 61).astype(int)]
    distances = np.abs(colors.T[:, None] - candidates.T[:, :, None]).max(axis=0)
    is_similar = distances <= _compute_color_tolerance(candidates)[:, None]
    y, x = np.meshgrid(*map(_make_axis, samples.shape[:2]), indexing="ij")
    weights = ((x**2 + y**2) ** 2).ravel() + 0.02
    return is_similar[(is_similar @ weights).argmax()].reshape(samples.shape[:2])


def _find_outliers(image: np.ndarray, mean: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """Return a uint8 mask that is 1 where `image` differs from `mean`, shadows included."""
    deviation = ReferenceImage(mean, sigma).compute_deviation(image)
    return deviation.find_deviating_pixels(_OUTLIER_SCORE)


def _find_border_regions(
    is_outlier: np.ndarray, min_side_fraction: float, min_outline_fraction: float
) -> np.ndarray:
    """Return a uint8 mask of the components of `is_outlier` that run along the border."""
    height, width = is_outlier.shape
    is_structure = np.zeros_like(is_outlier)
    contours, _ = cv2.findContours(is_outlier, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    for contour in contours:
        if len(contour) < min_side_fraction * min(height, width):
            continue
        x, y = contour[:, 0].T
        contact = np.count_nonzero((x == 0) | (y == 0) | (x == width - 1) | (y == height - 1))
        if contact >= max(
            min_side_fraction * min(height, width), min_outline_fraction * len(contour)
        ):
            cv2.drawContours(is_structure, [contour], 0, 1, cv2.FILLED)
    return cv2.dilate(is_structure, KERNEL_3X3)


def _find_stripe_rows(is_outlier: np.ndarray) -> np.ndarray:
    """Return for each row whether it differs from the surface from one end to the other."""
    return is_outlier.mean(axis=1) >= _MIN_STRIPE_COVERAGE


def _find_border_runs(image: np.ndarray) -> np.ndarray:
    """Return a uint8 mask of the horizontal and vertical runs of one colour from the border."""
    is_run = np.zeros(image.shape[:2], np.uint8)
    for turn_count in range(4):
        rotated = np.ascontiguousarray(np.rot90(image, turn_count))
        first_row = rotated[:1]
        blue, green, red = cv2.split(cv2.absdiff(rotated, first_row.repeat(len(rotated), axis=0)))
        is_similar = cv2.max(cv2.max(blue, green), red) <= _compute_color_tolerance(first_row)
        is_run |= np.rot90(np.logical_and.accumulate(is_similar), -turn_count)
    return is_run


def _compute_color_tolerance(colors: np.ndarray) -> np.ndarray:
    """Return the channel difference up to which a pixel has one of the (..., 3) `colors`."""
    return _COLOR_TOLERANCE_LEVELS + np.float32(_COLOR_TOLERANCE_FRACTION) * colors.max(axis=-1)


def _filter_median(image: np.ndarray, axis: int) -> np.ndarray:
    """Return a long 1-D median of the uint8 `image` along `axis`.

    It removes items, and keeps stripes along `axis` and steps at any angle.
    """
    length = image.shape[axis]
    radius = round(_MEDIAN_RADIUS * length)
    rows, columns = (radius, 0) if axis == 0 else (0, radius)
    padded = cv2.copyMakeBorder(image, rows, rows, columns, columns, cv2.BORDER_REFLECT)
    taps = [
        padded[offset : offset + length] if axis == 0 else padded[:, offset : offset + length]
        for offset in np.linspace(0, 2 * radius, _MEDIAN_TAP_COUNT).round().astype(int)
    ]
    # Half of a selection sort on whole images is ten times as fast as `np.median`.
    for _ in range(_MEDIAN_TAP_COUNT // 2 + 1):
        smallest = taps.pop()
        for index, tap in enumerate(taps):
            smallest, taps[index] = cv2.min(smallest, tap), cv2.max(smallest, tap)
    return smallest
