"""Frames from cameras, streams, video files and image directories."""

from edgeosr.video.sources.captures import CameraSettings
from edgeosr.video.sources.source import Frame, FrameBatch, Source, schedule_frames

__all__ = ["CameraSettings", "Frame", "FrameBatch", "Source", "schedule_frames"]
