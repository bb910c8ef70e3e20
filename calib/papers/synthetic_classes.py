"""Synthetic classes, which make a network from scratch learn more general features."""

import numpy as np

_TRANSFORMS = (
    lambda images: np.rot90(images, 1, (1, 2)),
    lambda images: np.rot90(images, 3, (1, 2)),
    lambda images: images[:, ::-1],
)


def count_total_classes(class_count: int) -> int:
    return class_count * (1 + len(_TRANSFORMS)) + 1


def add_synthetic_classes(
    images: np.ndarray, class_indices: np.ndarray, class_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Transform half of a batch of square images, and return the images and class indices.

    An eighth each is rotated left, rotated right and flipped, with one new class per real class.
    An eighth gets the top half of an image of another class; these share the last class.
    """
    new_images, new_indices, eighth = images.copy(), class_indices.copy(), len(images) // 8
    for index, transform in enumerate(_TRANSFORMS):
        rows = slice(index * eighth, (index + 1) * eighth)
        new_images[rows], new_indices[rows] = (
            transform(images[rows]),
            class_indices[rows] + (index + 1) * class_count,
        )
    spliced_rows = np.arange(len(images) - eighth, len(images))
    donor_rows, half = spliced_rows - eighth, images.shape[1] // 2
    new_images[spliced_rows, :half] = images[donor_rows, :half]
    new_indices[spliced_rows[class_indices[spliced_rows] != class_indices[donor_rows]]] = (
        count_total_classes(class_count) - 1
    )
    return new_images, new_indices
