"""Replaces a group of files, all or none, so that each is whole at every moment."""

from __future__ import annotations

import os
import shutil
import signal
import stat
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from autodiff_fix.sources.errors import SourceError
from autodiff_fix.sources.source import Source, read_bytes


def replace_together(pairs: Sequence[tuple[Source, Source]]) -> None:
    """Put each second source in the place of the first, or raise `SourceError` and change none."""
    staged: list[Path] = []
    with _interrupts_deferred():
        try:
            for before, _ in pairs:
                _check_replaceable(before)
            new = [_stage(after, staged) for _, after in pairs]
            # With the old content staged too, going back needs no room on the disk.
            old = [_stage(before, staged) for before, _ in pairs[:-1]]
            for done, (before, _) in enumerate(pairs):
                try:
                    _check_replaceable(before)
                    with _blamed_on(before.path):
                        os.replace(new[done], before.path)
                except BaseException:
                    _restore([source.path for source, _ in pairs[:done]], old, staged)
                    raise
        finally:
            for path in staged:
                with suppress(OSError):
                    path.unlink()


def _check_replaceable(before: Source) -> None:
    path = before.path
    if read_bytes(path) != before.data:
        raise SourceError(path, "changed on disk since it was read; run again")
    with _blamed_on(path):
        # Renaming over a file ignores its permissions, and `access` says yes to root.
        if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
            raise SourceError(path, "is read-only")


def _stage(source: Source, staged: list[Path]) -> Path:
    """Write a source beside its file, with that file's owner, mode and attributes."""
    with _blamed_on(source.path):
        original = source.path.stat()
        descriptor, name = tempfile.mkstemp(".tmp", ".autodiff-fix-", source.path.parent)
        staged.append(Path(name))
        with open(descriptor, "wb") as file:
            with suppress(OSError):
                shutil.copystat(source.path, name)  # First, so that writing sets a fresh time.
            file.write(source.data)
            file.flush()
            os.fsync(descriptor)
        for owner in (original.st_uid, -1), (-1, original.st_gid):
            with suppress(OSError, AttributeError):  # Few may give files away; Windows cannot.
                os.chown(name, *owner)
        if os.stat(name).st_mode != original.st_mode:
            os.chmod(name, stat.S_IMODE(original.st_mode))
    return staged[-1]


def _restore(paths: Sequence[Path], copies: Sequence[Path], staged: list[Path]) -> None:
    failure = None
    for path, copy in zip(paths, copies, strict=False):
        try:
            os.replace(copy, path)
        except OSError as error:
            staged.remove(copy)
            cause = f"has half of a fix and cannot be put back ({error.strerror}); it was {copy}"
            failure = SourceError(path, cause)
    if failure:
        raise failure


@contextmanager
def _blamed_on(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SourceError(path, f"cannot be written: {error.strerror}") from None


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Hold Ctrl-C and polite kills back until the block ends. Only the main thread gets them."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    numbers = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]
    handlers = {
        number: signal.signal(number, lambda number, _: caught.append(number))
        for number in numbers
        if signal.getsignal(number) is not None
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in caught:
            signal.raise_signal(number)
