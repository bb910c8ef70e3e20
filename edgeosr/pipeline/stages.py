"""The stages for one source without a locator: crop each region, classify, vote, emit."""

from dataclasses import replace

import numpy as np

from edgeosr.events.event import Event
from edgeosr.imaging.preprocessing import is_black
from edgeosr.openset.predictions import FAULT
from edgeosr.openset.vectors import normalize_rows
from edgeosr.pipeline.discovery import Discovery
from edgeosr.pipeline.event_creation import create_event
from edgeosr.pipeline.scenes import Decision
from edgeosr.recognition.model import LoadedModel
from edgeosr.tracking.observations import Observation
from edgeosr.tracking.regions import RegionTracker, Track, TrackCrop
from edgeosr.tracking.smoothing import Steadiness, Transition
from edgeosr.video.sources import Frame, Source

# An unknown item that stays in view, as in a turning hand, goes to the inbox at this interval.
_INBOX_INTERVAL_FRAMES = 30


class RegionStages:
    """Turns the frames of one source into decisions and events for its fixed regions."""

    def __init__(self, source: Source, steadiness: Steadiness, discovery: Discovery | None) -> None:
        self._source, self._discovery = source, discovery
        self._tracker = RegionTracker(source, steadiness)

    def crop_tracks(self, frame: Frame | None, model: LoadedModel) -> dict[Track, TrackCrop]:
        """Return the crops that `process_frame` needs. This may run some frames ahead of it."""
        self._tracker.use_model(model)
        if frame is None or frame.pixels is None:
            return {}
        preprocessing = model.manifest.preprocessing
        return {
            track: TrackCrop(track, frame.pixels, preprocessing) for track in self._tracker.tracks
        }

    def process_frame(
        self, frame: Frame, crops: dict[Track, TrackCrop], model: LoadedModel
    ) -> tuple[list[Decision], list[Event]]:
        decisions, events = [], []
        for track in self._tracker.tracks:
            observation = self._classify_crop(track, crops.get(track), frame, model)
            smoother, gate = track.smoother, track.background_gate
            transitions = smoother.add_observation(observation, model.decider.calibration.threshold)
            events += self._create_events(track, transitions, frame, model)
            needs_background = bool(gate and gate.needs_background)
            is_due = (smoother.unknown_frames + 1) % _INBOX_INTERVAL_FRAMES == 0
            if is_due and not needs_background:
                self._add_to_inbox(observation, model)
            predictions = smoother.prediction, observation.prediction
            decisions.append(
                Decision(track.region, *predictions, smoother.is_pending, needs_background)
            )
        return decisions, events

    def close_votes(self, last_frame: Frame) -> list[Event]:
        """Return the events of the items that are still undecided."""
        model, events = self._tracker.model, []
        if model is None:
            return []
        for track in self._tracker.tracks:
            transitions = track.smoother.close_vote(model.decider.calibration.threshold)
            events += self._create_events(track, transitions, last_frame, model)
        return events

    def _classify_crop(
        self, track: Track, crop: TrackCrop | None, frame: Frame, model: LoadedModel
    ) -> Observation:
        if crop is None:
            return Observation(frame.index, frame.time, FAULT, np.empty(0), np.empty(0))
        if track.observation and not crop.has_changed and track.smoother.is_decided:
            return replace(track.observation, frame_index=frame.index, time=frame.time)
        outputs = crop.outputs or model.embedder.engine.infer(crop.model_input[None])
        predictions, features = model.classify_outputs([outputs], [is_black(crop.model_input)])
        stored_crop = crop.crop.copy() if self._discovery else None
        track.observation = Observation(
            frame.index,
            frame.time,
            predictions[0],
            normalize_rows(features)[0],
            crop.signature,
            stored_crop,
        )
        return track.observation

    def _create_events(
        self, track: Track, transitions: list[Transition], frame: Frame, model: LoadedModel
    ) -> list[Event]:
        gate, background = track.background_gate, model.decider.background
        if gate and background and track.observation:
            transitions = gate.filter_transitions(transitions, track.observation, background)
        events = []
        for event_type, result in transitions:
            if event_type in ("arrived", "changed"):
                self._add_to_inbox(result, model)
            events.append(
                create_event(event_type, result, self._source, track.region.name, frame, model)
            )
        return events

    def _add_to_inbox(self, observation: Observation, model: LoadedModel) -> None:
        if self._discovery and observation.prediction.state == "unknown":
            assert observation.crop is not None
            self._discovery.submit_crop(observation.crop, observation.feature, model)
