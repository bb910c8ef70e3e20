"""The overlay's caption for a decision, and its boxes for located items."""

from edgeosr.imaging.regions import WHOLE_FRAME
from edgeosr.pipeline.scenes import Decision
from edgeosr.video.overlay import NEUTRAL, Caption, Color, LabeledBox

_STATE_COLORS: dict[str, Color] = {
    "known": (140, 225, 90),
    "unknown": (30, 130, 255),
    "empty": NEUTRAL,
}
_FAULT_COLOR: Color = (170, 170, 170)
_PENDING_COLOR: Color = (225, 225, 225)


def build_caption(decision: Decision, threshold: float, fps: float) -> Caption:
    prediction, region = decision.prediction, decision.region
    if prediction.unknown_score is None:
        return Caption("camera fault", "no image", _FAULT_COLOR)
    if decision.needs_background and prediction.state == "unknown":
        return Caption("learn the empty scene", f"{region.name}: unknown events are withheld")
    status = f"score {prediction.unknown_score:.2f}   threshold {threshold:.2f}   {fps:.0f} fps"
    if region != WHOLE_FRAME:
        status = f"{region.name}   {prediction.unknown_score:.2f} / {threshold:.2f}"
    if decision.is_pending:
        return Caption("pending", status, _PENDING_COLOR)
    return Caption(prediction.label or prediction.state, status, _STATE_COLORS[prediction.state])


def build_item_boxes(decision: Decision) -> list[LabeledBox]:
    """Return the box of each item of `decision`, with its track and, once decided, its label."""
    boxes = []
    for item in decision.items:
        text, color = f"#{item.track_id}", _PENDING_COLOR
        if not item.is_pending:
            text += f" {item.prediction.label or item.prediction.state}"
            color = _STATE_COLORS[item.prediction.state]
        boxes.append(LabeledBox(item.box, text, color))
    return boxes
