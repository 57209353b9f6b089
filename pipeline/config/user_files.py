"""A user's Python solver, read as text. It is not run here: checking a config runs no code."""

import ast
from hashlib import sha256
from pathlib import Path
from typing import Any

from genicon_models.errors import InputError

MAX_BYTES = 1_000_000


def with_user_files(equation: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The equation's settings, plus the file that it names and the neighbours that this imports."""
    module, _, name = str(equation.get("function", "")).rpartition(":")
    path = folder / Path(module if module.endswith(".py") else f"{module}.py").expanduser()
    if not path.is_file():
        if module.endswith(".py"):
            raise InputError(f"equation.function: there is no {path}. Put the file beside the config.")
        return equation
    files: dict[str, bytes] = {}
    _gather(path, files)
    # Of the parsed code, so that comments and line endings do not make it another solver.
    code = [(file, ast.unparse(ast.parse(text))) for file, text in sorted(files.items())]
    digest = sha256(repr(code).encode()).hexdigest()[:16]
    return equation | {"function": f"{path.name}:{name}", "files": files, "digest": digest}


def _gather(path: Path, files: dict[str, bytes]) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"equation.function: {path} is over {MAX_BYTES:,} bytes. Install it as a package.")
    files[path.name] = path.read_bytes()
    try:
        tree = ast.parse(files[path.name])
    except (SyntaxError, ValueError) as error:
        raise InputError(f"equation.function: {path} is not Python saved as UTF-8: {error}.") from None
    imported = [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    imported += [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.module]
    for neighbour in (path.with_name(f"{module}.py") for module in imported):
        if neighbour.is_file() and neighbour.name not in files:
            _gather(neighbour, files)
