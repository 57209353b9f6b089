"""A user's Python solver, read as text. It is not run here: checking a config runs no code."""

import ast
from hashlib import sha256
from pathlib import Path
from typing import Any

from genicon_models.errors import InputError

MAX_BYTES = 5_000_000


def with_user_files(equation: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The equation's settings, plus the files beside the config that its function needs."""
    module, _, name = str(equation.get("function", "")).rpartition(":")
    if module.endswith(".py"):
        if not (path := folder / Path(module).expanduser()).is_file():
            raise InputError(f"equation.function: there is no {path}. Put the file beside the config.")
        folder, module, waiting = path.parent, path.name, [path]
    elif not (waiting := _files_of(module, folder)):
        return equation
    files: dict[str, bytes] = {}
    code: dict[str, str] = {}
    while waiting:
        if (file := (path := waiting.pop()).relative_to(folder).as_posix()) in files:
            continue
        if path.stat().st_size + sum(map(len, files.values())) > MAX_BYTES:
            raise InputError(f"equation.function: its files are over {MAX_BYTES:,} bytes. Install them as a package.")
        files[file] = path.read_bytes()
        try:
            tree = ast.parse(files[file], file)
        except (SyntaxError, ValueError) as error:
            raise InputError(f"equation.function: {path} is not Python saved as UTF-8: {error}.") from None
        # The parsed code, so that comments and line endings do not make it another solver.
        code[file] = ast.unparse(tree)
        waiting += [neighbour for imported in _imports(tree) for neighbour in _files_of(imported, folder)]
    digest = sha256(repr(sorted(code.items())).encode()).hexdigest()[:16]
    return equation | {"function": f"{module}:{name}", "files": files, "digest": digest}


def _imports(tree: ast.AST) -> list[str]:
    plain = [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    return plain + [node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and not node.level]


def _files_of(module: str, folder: Path) -> list[Path]:
    """The module's file, or all those of its package, if it lies in `folder`."""
    top = module.partition(".")[0]
    return [*folder.glob(f"{top}.py"), *folder.glob(f"{top}/**/*.py")] if top.isidentifier() else []
