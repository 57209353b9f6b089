"""Modules made from text. They live in files, because Numba caches nothing else and tracebacks need them."""

import importlib.util
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

import platformdirs


def cache_folder() -> Path:
    return platformdirs.user_cache_path("genicon")


def write_cached(folder: Path, files: Mapping[str, bytes]) -> None:
    """Those that differ from what is there."""
    for file, text in files.items():
        if not (path := folder / file).exists() or path.read_bytes() != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            # Renamed into place, since several workers may arrive at once.
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
                draft.write(text)
            Path(draft.name).replace(path)
    importlib.invalidate_caches()


def import_file(name: str, path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
