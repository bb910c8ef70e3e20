"""Data-parallel training under `torchrun`. Only rank 0 writes the run directory."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
from torch import distributed, nn

from edgeosr.errors import EdgeOSRError
from edgeosr.progress import log

# The other ranks block while rank 0 reads the whole dataset.
_PROCESS_GROUP_TIMEOUT = timedelta(days=1)


def get_best_device() -> torch.device:
    """Return the current accelerator, or the CPU if none is available."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


@dataclass(frozen=True)
class DistributedContext:
    """The rank of this process and the process count. The default is a single process."""

    rank: int = 0
    world_size: int = 1

    @property
    def is_primary(self) -> bool:
        return self.rank == 0

    def select_shard(self, rows: np.ndarray) -> np.ndarray:
        """Return the elements of `rows` that this rank processes."""
        return rows[self.rank :: self.world_size]

    def wrap_model(self, model: nn.Module) -> nn.Module:
        """Return `model`, wrapped so that its gradients are averaged over all ranks."""
        if self.world_size == 1:
            return model
        # `CenterLoss` synchronises its own buffer. `static_graph` permits unused parameters.
        return nn.parallel.DistributedDataParallel(
            model, broadcast_buffers=False, static_graph=True
        )

    def reduce_mean(self, value: torch.Tensor) -> float:
        """Return the mean of the scalar `value` over all ranks."""
        total = value.detach().clone()
        if self.world_size > 1:
            distributed.all_reduce(total)
        return total.item() / self.world_size

    def broadcast_run(self, run_directory: Path, *, finished: bool) -> None:
        """Send `run_directory` from rank 0. The other ranks train on it unless it is `finished`."""
        if self.world_size > 1:
            distributed.broadcast_object_list([run_directory.absolute(), finished])

    def receive_run(self) -> tuple[Path, bool]:
        """Block until rank 0 calls `broadcast_run`, and return the arguments of that call."""
        message: list = [None, None]
        try:
            distributed.broadcast_object_list(message)
        except RuntimeError as error:
            raise EdgeOSRError("The process of rank 0 stopped. See its error message.") from error
        return message[0], message[1]


@contextmanager
def join_process_group() -> Iterator[DistributedContext]:
    """Join the process group of `torchrun`, if any. Ranks other than 0 log only warnings."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield DistributedContext()
        return
    device, log_level = get_best_device(), log.level
    owns_group = not distributed.is_initialized()
    if owns_group:
        if device.type != "cpu":
            torch.accelerator.set_device_index(int(os.environ["LOCAL_RANK"]))
        backend = distributed.get_default_backend_for_device(device)
        distributed.init_process_group(backend, timeout=_PROCESS_GROUP_TIMEOUT)
    context = DistributedContext(distributed.get_rank(), distributed.get_world_size())
    log.setLevel(log_level if context.is_primary else logging.WARNING)
    try:
        yield context
    finally:
        log.setLevel(log_level)
        if owns_group:
            distributed.destroy_process_group()
