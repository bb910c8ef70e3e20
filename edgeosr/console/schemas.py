"""Request and response schemas of the API."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, model_validator

from edgeosr.bundle.inbox import MAX_INBOX_SIZE
from edgeosr.events.event import Event
from edgeosr.openset.predictions import Prediction, State
from edgeosr.recognition.registration import Confusion

Box = Annotated[tuple[float, ...], Field(description="Left, top, right and bottom, from 0 to 1.")]


class ErrorResponse(BaseModel):
    detail: str


class HealthResponse(BaseModel):
    healthy: bool = Field(description="False unless every source delivers frames.")


class SourceStatus(BaseModel):
    name: str
    condition: str = Field(description="live, starting, ended or fault.")


class OutputStatus(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    name: str
    sent: int
    waiting: int
    dropped: int
    problem: str | None


class StateCounts(BaseModel):
    time: int = Field(description="The Unix time at which these ten seconds began.")
    known: int
    unknown: int


class ClassTotal(BaseModel):
    label: str | None = Field(description="Null for the unknown items.")
    count: int


class StatusResponse(BaseModel):
    bundle: str
    backend: str
    revision: str = Field(description="Changes whenever the bundle does.")
    threshold: float
    false_reject: float
    has_empty_state: bool
    has_locator: bool
    inbox_kept: int | None = Field(description="Crops stored by this run; null without --inbox.")
    sources: list[SourceStatus]
    outputs: list[OutputStatus]
    events: list[Event] = Field(description="The latest, newest first.")
    counts: list[StateCounts] = Field(
        description="Frames with an item, or located items, for up to an hour."
    )
    totals: list[ClassTotal] = Field(description="Items since the start, the most frequent first.")


class PredictionFields(BaseModel):
    state: State
    label: str | None
    nearest: str | None
    unknown_score: float | None


class LocatedItem(PredictionFields):
    box: tuple[int, int, int, int] = Field(description="Left, top, right and bottom in pixels.")


class PredictionResponse(PredictionFields):
    """With a locator, the fields other than `items` describe the largest item."""

    items: list[LocatedItem] = Field([], description="Only with a locator. The largest is first.")


class ItemView(LocatedItem):
    track_id: int
    region: str
    is_pending: bool = Field(description="True while the vote on the item is open.")


class RegionView(BaseModel):
    name: str
    seen: Box = Field(description="The model's input window.")
    is_stored: bool = Field(description="True if it is in the bundle, and so can be removed.")
    answer: Prediction
    is_pending: bool = Field(description="True while the vote on the item is open.")
    needs_background: bool = Field(
        description="True if unknown events are withheld until the empty scene is learned here."
    )


class ViewResponse(BaseModel):
    picture: str | None = Field(description="A JPEG as a data URL; null without a frame.")
    fps: float
    frame_size: tuple[int, int] = Field(description="The source's width and height in pixels.")
    has_locator: bool
    items: list[ItemView]
    regions: list[RegionView]
    regions_are_fixed: bool = Field(description="True if they came with the command.")


class ClassRow(BaseModel):
    name: str
    trained: int
    registered: int


class ClassListResponse(BaseModel):
    classes: list[ClassRow]
    undo: str | None = Field(description="The change that an undo would revert.")
    undo_id: str = Field(description="Identifies that change, also among equal descriptions.")


class BackgroundCounts(BaseModel):
    view_count: int = Field(description="Frames stored as the empty scene.")
    outlier_count: int = Field(description="Frames left out because they differ from the majority.")


class SelectedFrames(BaseModel):
    crops: list[str] = Field(
        default=[], description="The crops from the camera, as JPEG data URLs. Only from teach."
    )
    excluded_frames: int = Field(
        default=0, description="Frames that showed another item, none, or the item leaving."
    )


class ItemCaptureResponse(SelectedFrames):
    capture_id: str = Field(description="Pass it to /api/teach with a name.")


class RegistrationResponse(SelectedFrames):
    name: str
    photos: int
    is_new: bool
    views: int
    advice: str | None


class ConfirmationResponse(ErrorResponse, SelectedFrames):
    """Nothing was changed. POST `ticket` to /api/confirm to register despite the confusions."""

    confusions: list[Confusion]
    ticket: str


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class NameRequest(_Request):
    name: str


class RenameRequest(NameRequest):
    new_name: str


class UndoRequest(_Request):
    change: str | None = Field(None, description="Undo nothing unless this is the last change.")
    undo_id: str | None = Field(None, description="Undo nothing unless /api/classes still has it.")


class RegionRequest(NameRequest):
    source: str | None = None


class SetRegionRequest(RegionRequest):
    box: Box


class CaptureRequest(_Request):
    source: str | None = Field(None, description="By default the first.")
    seconds: float = Field(5, ge=0, le=60)


class BackgroundRequest(CaptureRequest):
    return_counts: bool = Field(False, description="True gives 200 with the counts, not 204.")


class RegistrationRequest(CaptureRequest, NameRequest):
    region: str | None = Field(None, description="Needed if the source has several.")
    track_id: int | None = Field(None, description="With a locator: store only this item.")
    capture_id: str | None = Field(None, description="Store this result of /api/items/capture.")

    @model_validator(mode="after")
    def reject_two_items(self) -> "RegistrationRequest":
        if self.track_id is not None and self.capture_id is not None:
            raise ValueError("Pass track_id or capture_id, not both.")
        return self


class ItemCaptureRequest(CaptureRequest):
    track_id: int


class CropsRequest(_Request):
    crops: list[Annotated[int, Field(ge=0, lt=2**62)]] = Field(
        min_length=1, max_length=MAX_INBOX_SIZE
    )


class RegisterCropsRequest(CropsRequest, NameRequest):
    pass


class ConfirmationRequest(_Request):
    ticket: str
