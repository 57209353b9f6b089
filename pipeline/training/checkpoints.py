"""One training's checkpoints in the home. Only the driver reads and writes them."""

import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import safetensors.torch

from genicon_models.errors import InputError
from genicon_models.folder import DAMAGE, unpack_model
from pipeline.runtime.console import say
from pipeline.runtime.storage import names_in, read_bytes, read_json, remove, write_bytes
from pipeline.training.job import CLOCK, CRITIC_STATE, CRITIC_WEIGHTS, STATE, Checkpoint, Tick

PREFIX, SETTINGS = "checkpoint_", "settings.json"
# The older one stands in if the newer is damaged.
KEPT = 2


@dataclass(frozen=True)
class Checkpoints:
    location: str

    def describe(self, settings: Mapping[str, Any]) -> None:
        write_bytes(f"{self.location}/{SETTINGS}", json.dumps(settings, indent=1).encode())

    def settings(self) -> dict[str, Any] | None:
        return read_json(f"{self.location}/{SETTINGS}")

    def latest(self) -> Checkpoint | None:
        return next(self._sound(), None)

    def save(self, checkpoint: Checkpoint) -> None:
        step = Tick.of(checkpoint).step
        folder = f"{self.location}/{PREFIX}{step:09}"
        # The clock goes last, and so marks a checkpoint as written.
        for name in sorted(checkpoint, key=lambda name: name == CLOCK):
            write_bytes(f"{folder}/{name}", checkpoint[name])
        # Any that is further on is one that this run found damaged.
        kept = [other for other, reached in self.written().items() if reached <= step][:KEPT]
        for other in set(self._folders()) - set(kept):
            remove(other)

    def written(self) -> dict[str, int]:
        """The step of each, by its folder, the furthest first."""
        clocks = {folder: read_json(f"{folder}/{CLOCK}") for folder in self._folders()}
        steps = {folder: clock["step"] for folder, clock in clocks.items() if clock and "step" in clock}
        return dict(sorted(steps.items(), key=lambda item: -item[1]))

    def discard(self) -> None:
        remove(self.location)

    def _folders(self) -> list[str]:
        names = names_in(self.location)
        return [f"{self.location}/{name}" for name in names if name.startswith(PREFIX) and not name.endswith(".json")]

    def _sound(self) -> Iterator[Checkpoint]:
        for folder in self.written():
            if _is_sound(checkpoint := read_checkpoint(folder)):
                yield checkpoint
            else:
                say(f"{folder} is damaged, and is passed over.")


def read_checkpoint(folder: str) -> Checkpoint:
    return {name: read_bytes(f"{folder}/{name}") or b"" for name in names_in(folder)}


def _is_sound(checkpoint: Checkpoint) -> bool:
    try:
        Tick.of(checkpoint)
        unpack_model(checkpoint)
        if has_critic := checkpoint.keys() & {CRITIC_STATE, CRITIC_WEIGHTS}:
            safetensors.torch.load(checkpoint[CRITIC_WEIGHTS])
        # Torch writes a checksum for each tensor, but does not read it.
        states = [STATE, CRITIC_STATE] if has_critic else [STATE]
        return not any(zipfile.ZipFile(io.BytesIO(checkpoint[name])).testzip() for name in states)
    except InputError:
        raise
    except (*DAMAGE, zipfile.BadZipFile):
        return False
