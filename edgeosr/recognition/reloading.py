"""Keeping a `LoadedModel` up to date with its bundle, in a background thread."""

import atexit
import os
import queue
import threading
import weakref
from pathlib import Path

from edgeosr.bundle.store import get_store_version
from edgeosr.errors import EdgeOSRError
from edgeosr.progress import log
from edgeosr.recognition.model import LoadedModel

# Of the documented quarter of a second, this leaves 0.15 s for reading the classes.
_POLL_INTERVAL_SECONDS = 0.1
# A failed load may have read and hashed the whole network, so it is retried less often.
_RETRY_INTERVAL_SECONDS = 0.25


class ModelReloader:
    """Loads a bundle, and loads it again in a polling thread whenever its class store changes.

    Reading `model` takes no lock: the previous model serves until the next one is complete. A
    replaced engine is not closed, because callers may still be using it. It is released with the
    last reference to it.

    Attributes:
        bundle: The absolute path of the bundle.
        model: The latest successfully loaded model, or None after `close`.
    """

    def __init__(self, bundle: Path, backend: str, threads: int | None) -> None:
        self.model: LoadedModel | None = LoadedModel.load(bundle, backend, threads)
        self.bundle = bundle.absolute()
        self._backend, self._threads = backend, threads
        self._last_error_message: str | None = None
        self._is_stopped = False
        self._start_polling()
        _reloaders.add(self)

    def reload(self) -> None:
        """Load the bundle in the calling thread, after any load in progress. Errors propagate."""
        with self._load_lock:
            self._replace_model()

    def reload_if_changed(self) -> bool:
        """Load the bundle if it has changed. On failure, log a warning and return False."""
        with self._load_lock:
            try:
                if self.model and get_store_version(self.bundle) != self.model.store_version:
                    self._replace_model()
            except Exception as error:
                # A bundle is inconsistent while it is being overwritten, and recognition must
                # continue. Other errors have no caller to reach, and must not end the polling.
                is_expected = isinstance(error, EdgeOSRError | OSError)
                if str(error) != self._last_error_message:
                    log.warning(
                        "Continuing with the previously loaded classes. %s",
                        error,
                        exc_info=not is_expected,
                    )
                self._last_error_message = str(error)
                return False
            self._last_error_message = None
            return True

    def request_stop(self) -> None:
        """Make the thread exit after any load in progress. Safe to call from a finalizer."""
        self._is_stopped = True
        self._stop_requests.put(None)

    def stop(self) -> None:
        """Stop the thread, and wait for any load in progress."""
        self.request_stop()
        if self._thread is not threading.current_thread():
            self._thread.join()

    def close(self) -> None:
        """Stop the thread and close the engine. Calling it again has no effect."""
        self.stop()
        with self._load_lock:
            model, self.model = self.model, None
            if model:
                model.embedder.engine.close()

    def _replace_model(self) -> None:
        if self.model:
            self.model = LoadedModel.load(self.bundle, self._backend, self._threads, self.model)

    def _start_polling(self) -> None:
        self._load_lock = threading.Lock()
        # Unlike `Event.set`, `SimpleQueue.put` is reentrant. The garbage collector may run a
        # finalizer in the polling thread itself.
        self._stop_requests: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._poll, name="edgeosr-reload", daemon=True)
        self._thread.start()

    def _poll(self) -> None:
        timeout = _POLL_INTERVAL_SECONDS
        while not self._wait_for_stop(timeout):
            succeeded = self.reload_if_changed()
            timeout = _POLL_INTERVAL_SECONDS if succeeded else _RETRY_INTERVAL_SECONDS

    def _wait_for_stop(self, timeout: float) -> bool:
        try:
            self._stop_requests.get(timeout=timeout)
        except queue.Empty:
            return False
        return True


_reloaders: weakref.WeakSet[ModelReloader] = weakref.WeakSet()


@atexit.register
def _stop_all_reloaders() -> None:
    """Finish the loads in progress: a daemon thread killed in native code aborts the process."""
    for reloader in list(_reloaders):
        reloader.stop()


def _restart_polling_after_fork() -> None:
    """Recreate the threads and locks in a forked child, which inherits no threads."""
    for reloader in list(_reloaders):
        if not reloader._is_stopped:
            reloader._start_polling()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_polling_after_fork)
