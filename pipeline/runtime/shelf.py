"""A list that may be too long for memory. Its file has no name, so it is this process's alone and ends with it."""

import io
import pickle
import tempfile
from collections.abc import Iterable, Sequence
from typing import Any

IN_MEMORY_BYTES = 20_000_000


class Shelf[Item](Sequence[Item]):
    def __init__(self) -> None:
        self.file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self.starts: list[int] = []

    def extend(self, items: Iterable[Item]) -> None:
        for item in items:
            self.starts.append(self.file.seek(0, io.SEEK_END))
            pickle.dump(item, self.file)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Any) -> Any:
        self.file.seek(self.starts[index])
        return pickle.load(self.file)

    def __del__(self) -> None:
        self.file.close()
