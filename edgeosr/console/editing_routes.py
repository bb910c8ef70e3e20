"""The API's routes for classes, regions and undo."""

import hashlib
import threading
from pathlib import Path

from fastapi import APIRouter

from edgeosr.bundle.store import open_store
from edgeosr.bundle.transactions import read_current_revision
from edgeosr.console.schemas import (
    ClassListResponse,
    ClassRow,
    NameRequest,
    RegionRequest,
    RenameRequest,
    SetRegionRequest,
    UndoRequest,
)
from edgeosr.console.state import ConsoleState
from edgeosr.errors import InputError
from edgeosr.imaging.regions import Region
from edgeosr.recognition import changes
from edgeosr.video.sources.matching import find_source_key


def create_router(state: ConsoleState) -> APIRouter:
    """Return the routes that edit the bundle of `state.recognizer`."""
    router, recognizer = APIRouter(tags=["editing"]), state.recognizer
    bundle, undo_lock = recognizer.bundle, threading.Lock()

    def resolve_source_key(name: str | None) -> str:
        """Return the key under which the bundle stores the regions of source `name`."""
        source = state.get_source(name)
        if source.regions:
            raise InputError(f"The regions of {source.name} are set in its command or TOML file.")
        return find_source_key(source.name, read_current_revision(bundle).regions) or source.name

    @router.get("/classes")
    def list_classes() -> ClassListResponse:
        # Read first, so that a concurrent change makes the ID stale and an undo is refused.
        undo_id = _compute_undo_id(bundle)
        rows = [ClassRow(**vars(summary)) for summary in changes.list_classes(bundle)]
        return ClassListResponse(
            classes=rows, undo=changes.describe_next_undo(bundle), undo_id=undo_id
        )

    @router.post("/classes/rename", status_code=204)
    def rename_class(request: RenameRequest) -> None:
        recognizer.rename(request.name, request.new_name)

    @router.post("/classes/remove", status_code=204)
    def remove_class(request: NameRequest) -> None:
        recognizer.remove(request.name)

    @router.post("/undo", status_code=204)
    def undo_change(request: UndoRequest) -> None:
        with undo_lock:
            if request.undo_id not in (None, _compute_undo_id(bundle)):
                raise InputError("The bundle has changed meanwhile. Nothing was undone.")
            changes.undo_change(bundle, request.change)
        recognizer.reload()

    @router.post("/empty/forget", status_code=204)
    def forget_background() -> None:
        changes.forget_background(bundle)
        recognizer.reload()

    @router.post("/regions/set", status_code=204)
    def set_region(request: SetRegionRequest) -> None:
        """Add a region, or replace the region with the same name."""
        region = Region(request.name, request.box)
        changes.set_region(bundle, resolve_source_key(request.source), region)
        recognizer.reload()

    @router.post("/regions/remove", status_code=204)
    def remove_region(request: RegionRequest) -> None:
        changes.remove_region(bundle, resolve_source_key(request.source), request.name)
        recognizer.reload()

    return router


def _compute_undo_id(bundle: Path) -> str:
    """Return a digest of the revision history, which every change and every undo alters."""
    with open_store(bundle) as store:
        history = "".join(revision.to_json() for revision in store.read_history())
    return hashlib.sha256(history.encode()).hexdigest()[:16]
