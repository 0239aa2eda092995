"""The job's git repository, which may hold another commit than the pull request's head."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from autodiff_fix_cli.bot.diffs import ChangedFile, Patch, parse_patch
from autodiff_fix_cli.bot.errors import BotError

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_GIT_TIMEOUT = 600


@dataclass(frozen=True)
class Checkout:
    root: Path

    @classmethod
    def around(cls, folder: Path) -> Checkout:
        return cls(Path(_git(folder, "rev-parse", "--show-toplevel").rstrip("\n")).resolve())

    @contextmanager
    def tree_of(self, commit: str, advice: str) -> Iterator[Path]:
        """A folder with the commit's files: the checkout if it has just those, else a copy."""
        if self._is_at(commit):
            yield self.root
            return
        try:
            self._obtain(commit)
        except BotError as error:
            raise BotError(
                f"the checkout is not the head of the request, {commit}, and {error}. {advice}"
            ) from None
        with tempfile.TemporaryDirectory(prefix="autodiff-fix-") as scratch:
            tree = Path(scratch).resolve() / self.root.name
            # The marker ends the project here, as it does in the checkout.
            (tree / ".git").mkdir(parents=True)
            index = str(tree / ".git" / "index")
            _git(self.root, "read-tree", "--no-sparse-checkout", commit, GIT_INDEX_FILE=index)
            prefix = f"--prefix={tree.as_posix()}/"
            _git(self.root, "checkout-index", "--all", prefix, GIT_INDEX_FILE=index)
            yield tree

    def patch(self, file: ChangedFile, base: str, head: str) -> Patch:
        self._obtain(base)
        blobs = f"{base}:{file.old_path}", f"{head}:{file.path}"
        plain = "--no-color", "--no-ext-diff", "--no-textconv", "--text"
        return parse_patch(_git(self.root, "diff", *plain, *blobs, "--"))

    def _is_at(self, commit: str) -> bool:
        # An earlier step of the job, such as a formatter, may have moved lines.
        return _git(self.root, "rev-parse", "HEAD").strip() == commit and not _git(
            self.root, "status", "--porcelain", "--untracked-files=no"
        )

    def _obtain(self, commit: str) -> None:
        if not _COMMIT.fullmatch(commit):
            raise BotError(f"{commit!r} is not the hash of a commit")
        try:
            _git(self.root, "cat-file", "-e", f"{commit}^{{commit}}")
        except BotError:
            # A depth would cut the history of a full clone, which later steps may need.
            shallow = _git(self.root, "rev-parse", "--is-shallow-repository").strip() == "true"
            depth = ["--depth=1"] if shallow else []
            only = "--no-tags", "--no-recurse-submodules"
            _git(self.root, "fetch", "--quiet", *only, *depth, "origin", commit)


def _git(folder: Path, *arguments: str, **variables: str) -> str:
    unattended = {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"}
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env={**os.environ, **unattended, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BotError(f"cannot run git: {error}") from None
    if done.returncode:
        # A remote's address can hold credentials.
        cause = re.sub(r"://[^/\s]*@", "://", done.stderr.decode(errors="replace").strip())
        raise BotError(f"`git {arguments[0]}` failed: {cause.rstrip('.')}")
    return done.stdout.decode(errors="replace")
