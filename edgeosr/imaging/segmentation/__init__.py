"""Class-agnostic segmentation of the items on a surface, without labels."""

from edgeosr.imaging.segmentation.background import BackgroundModel
from edgeosr.imaging.segmentation.items import SegmentedItems, locate_items, segment_items

__all__ = ["BackgroundModel", "SegmentedItems", "locate_items", "segment_items"]
