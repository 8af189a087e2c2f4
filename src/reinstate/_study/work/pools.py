"""Where chunks run: in this process, or on Ray actors."""

import logging
import os
from typing import Any, Protocol

import torch

from reinstate._errors import InputError
from reinstate._models import placement
from reinstate._models.spec import ModelSpec
from reinstate._study.settings import Resources
from reinstate._study.work.worker import Outcome, Recipe, Worker


class Pool(Protocol):
    size: int

    def submit(self, slot: int, *chunk: Any) -> None: ...

    def wait(self) -> tuple[int, Outcome | None]:
        """The next slot to finish. None means that its worker died and was replaced."""

    def close(self) -> None: ...


def uses_ray(resources: Resources) -> bool:
    return resources.workers > 1 or resources.address is not None


def working_device(resources: Resources) -> torch.device:
    """The kind of device that the model will run on, which on a cluster may not be one of ours."""
    if (
        resources.address is not None
        and resources.device != "cpu"
        and _connect(resources).cluster_resources().get("GPU")
    ):
        return torch.device("cuda")
    return placement.devices(resources.device)[0]


class LocalPool:
    size = 1

    def __init__(self, recipe: Recipe, spec: ModelSpec) -> None:
        self.worker = Worker(recipe, spec)

    def submit(self, slot: int, *chunk: Any) -> None:
        self._chunk = chunk

    def wait(self) -> tuple[int, Outcome | None]:
        return 0, self.worker.run(*self._chunk)

    def close(self) -> None:
        self.worker.release()


class RayPool:
    def __init__(self, recipe: Recipe) -> None:
        resources = recipe.resources
        self.ray, self.recipe, self.size = _connect(resources), recipe, resources.workers
        available = self.ray.cluster_resources()
        gpus = resources.gpus_per_worker if resources.device != "cpu" and available.get("GPU") else 0
        if gpus * self.size > available.get("GPU", 0):
            raise InputError(
                f"{self.size} workers need {gpus * self.size} GPUs, and Ray has {available['GPU']:.0f}. "
                "Lower --workers, or add machines to the cluster."
            )
        cores = int(min(available.get("CPU", 1) // self.size, os.cpu_count() or 1))
        # Reserving no cores lets more workers start than there are; the thread count shares them out.
        self._actor = self.ray.remote(num_cpus=cores if not gpus else 0, num_gpus=gpus)(_RemoteWorker)
        self._threads = max(1, cores)
        self._actors = [self._actor.remote(recipe, self._threads) for _ in range(self.size)]
        self._running: dict[Any, int] = {}

    def submit(self, slot: int, *chunk: Any) -> None:
        self._running[self._actors[slot].run.remote(*chunk)] = slot

    def wait(self) -> tuple[int, Outcome | None]:
        [finished], _ = self.ray.wait(list(self._running))
        slot, failures = self._running.pop(finished), self.ray.exceptions
        try:
            return slot, self.ray.get(finished)
        except failures.RayTaskError as error:
            if isinstance(error.cause, InputError):
                raise error.cause from None
            raise
        except (failures.RayActorError, failures.ObjectLostError, failures.OutOfMemoryError):
            self.ray.kill(self._actors[slot])
            self._actors[slot] = self._actor.remote(self.recipe, self._threads)
            return slot, None

    def close(self) -> None:
        for actor in self._actors:
            self.ray.kill(actor)


class _RemoteWorker(Worker):
    def __init__(self, recipe: Recipe, threads: int) -> None:
        super().__init__(recipe)
        torch.set_num_threads(threads)


def require_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise InputError("Several workers need Ray. Install this package's `ray` extra, or use one worker.") from None
    return ray


def _connect(resources: Resources) -> Any:
    ray = require_ray()
    if not ray.is_initialized():
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        os.environ.setdefault("RAY_worker_niceness", "0")  # else other jobs starve them
        local = {} if resources.address else {"include_dashboard": False}
        try:
            ray.init(resources.address or "local", logging_level=logging.ERROR, log_to_driver=False, **local)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"There is no Ray cluster at {resources.address} ({error}). Check --address.") from error
    return ray
