"""Copies a project for one run, so that what the program writes never reaches the original."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

MOST_FILES = 20_000

_LINK_ABOVE_BYTES = 16 << 20
# The frameworks write these without Python's `open`, so the probe could not protect a link.
_CHECKPOINTS = (
    ".pt",
    ".pth",
    ".ckpt",
    ".h5",
    ".hdf5",
    ".keras",
    ".pb",
    ".safetensors",
    ".tar",
    ".bin",
    ".pkl",
    ".db",
    ".sqlite",
)
_NEVER_NEEDED = {".git", ".hg", "__pycache__", "node_modules", ".mypy_cache", ".ruff_cache", ".tox"}


@dataclass(frozen=True)
class Tree:
    """`is_whole` is False for a folder so large that only its Python files are taken."""

    root: Path
    files: tuple[Path, ...]
    is_whole: bool

    @classmethod
    def of(cls, root: Path, leave_out: Path) -> Tree:
        files = tuple(islice(_walk(root, leave_out), MOST_FILES + 1))
        if len(files) <= MOST_FILES:
            return cls(root, files, True)
        code = (path for path in _walk(root, leave_out, code_only=True) if path.suffix == ".py")
        return cls(root, tuple(islice(code, MOST_FILES)), False)

    def copy_to(self, target: Path) -> None:
        target.mkdir(parents=True, exist_ok=True)
        for path in self.files:
            copy = target / path.relative_to(self.root)
            with suppress(OSError):  # What cannot be read here could not be read by the program.
                copy.parent.mkdir(parents=True, exist_ok=True)
                if path.is_dir():
                    copy.mkdir(exist_ok=True)
                elif not _linked(path, copy):
                    shutil.copy(path, copy)
                    copy.chmod(copy.stat().st_mode | 0o200)


def _linked(path: Path, copy: Path) -> bool:
    is_checkpoint = path.name.endswith(_CHECKPOINTS) or ".data-" in path.name or not path.suffix
    if is_checkpoint or path.stat().st_size <= _LINK_ABOVE_BYTES:
        return False
    try:
        copy.symlink_to(path)
    except OSError:  # Windows allows links only to some users.
        return False
    return True


def _walk(root: Path, leave_out: Path, code_only: bool = False) -> Iterator[Path]:
    """Folders and regular files. Linked folders are followed, each once, and become real ones."""
    entered = {str(leave_out)}
    for folder, folders, names in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        is_data = code_only and not any(name.endswith(".py") for name in names)
        is_data = is_data and folder != str(root) and os.path.basename(folder) != "src"
        if real in entered or is_data or (is_environment and folder != str(root)):
            folders.clear()
            continue
        entered.add(real)
        folders[:] = sorted(set(folders) - _NEVER_NEEDED)
        yield Path(folder)
        yield from (path for name in sorted(names) if (path := Path(folder, name)).is_file())
