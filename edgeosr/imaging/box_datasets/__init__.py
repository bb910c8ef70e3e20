"""Datasets whose labels are bounding boxes, in YOLO, COCO or Pascal VOC format."""

from edgeosr.imaging.box_datasets.labeled_box import LabeledBox, convert_to_pixels
from edgeosr.imaging.box_datasets.reader import read_box_dataset

__all__ = ["LabeledBox", "convert_to_pixels", "read_box_dataset"]
