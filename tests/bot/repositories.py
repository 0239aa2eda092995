"""Real git repositories: the host's, which has a pull request, and a job's clone of it."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

Files = dict[str, str | bytes | None]  # None deletes the file.


def git(folder: Path, *arguments: str) -> str:
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    output = subprocess.check_output(["git", *identity, *arguments], cwd=folder, env=env)
    return output.decode(errors="replace")


def write(folder: Path, files: Files) -> None:
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)


@dataclass(frozen=True)
class Change:
    status: str  # git's letter
    old_path: str
    path: str
    patch: str

    def rows(self) -> list[tuple[int, int | None, int | None]]:
        """The hunk, old line and new line of each row of the patch."""
        rows, hunk = [], 0
        for row in self.patch.split("\n"):
            if row.startswith("@@"):
                old, new = (abs(int(side.split(",")[0])) for side in row.split()[1:3])
                hunk += 1
            elif row[:1] in (" ", "-", "+"):
                has_old, has_new = row[0] != "+", row[0] != "-"
                rows.append((hunk, old if has_old else None, new if has_new else None))
                old, new = old + has_old, new + has_new
        return rows


class Origin:
    """A request to merge the branch `topic` into `main`."""

    def __init__(self, folder: Path, base: Files, head: Files) -> None:
        self.folder = folder
        folder.mkdir()
        git(folder, "init", "-q", "-b", "main")
        self.merge_base = self.target = self._commit({"README.md": "Models\n", **base})
        git(folder, "switch", "-qc", "topic")
        self.push(head)

    def push(self, files: Files) -> None:
        self.head = self._commit(files)
        names = git(self.folder, "diff", "-z", "-M", "--name-status", self.merge_base, self.head)
        diff = git(self.folder, "diff", "-M", self.merge_base, self.head)
        fields = iter(names.split("\0"))
        self.changes = []
        for part in f"\n{diff}".split("\ndiff --git ")[1:]:
            status, old_path = next(fields)[0], next(fields)
            path = next(fields) if status == "R" else old_path
            patch = part[part.index("\n@@") + 1 :].removesuffix("\n") if "\n@@" in part else ""
            self.changes.append(Change(status, old_path, path, patch))

    def merge_after(self, files: Files) -> str:
        """Move `main` on, and make the merge commit that a job checks out by default."""
        git(self.folder, "switch", "-q", "main")
        self.target = self._commit(files)
        git(self.folder, "switch", "-qc", "merged")
        git(self.folder, "merge", "-q", "--no-edit", "topic")
        merge = git(self.folder, "rev-parse", "HEAD").strip()
        git(self.folder, "switch", "-q", "topic")
        return merge

    def check_out(self, folder: Path, commit: str) -> Path:
        """As a job does it: that one commit, and no history."""
        if not folder.exists():
            git(self.folder, "init", "-q", str(folder))
            git(folder, "remote", "add", "origin", self.folder.as_uri())
        git(folder, "fetch", "-q", "--depth=1", "origin", commit)
        git(folder, "switch", "-q", "--detach", commit)
        return folder

    def text(self, path: str) -> str:
        return (self.folder / path).read_bytes().decode()

    def _commit(self, files: Files) -> str:
        write(self.folder, files)
        git(self.folder, "add", "-A")
        git(self.folder, "commit", "-qm", "Work")
        return git(self.folder, "rev-parse", "HEAD").strip()
