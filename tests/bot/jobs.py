"""A CI job that runs `autodiff-fix suggest` against a stand-in."""

import os
import re
import shutil
from pathlib import Path
from unittest import mock

import command_line
from bot.standin import TOKEN, StandIn
from pipeline.scripted import Fault

# For tests of layout, which need faults of any shape: each `wrong` becomes `right`.
WRONG = Fault("wrong", {"": "right"})


def filler(lines: int, name: str = "filler") -> str:
    return "".join(f"{name}{number} = {number}\n" for number in range(lines))


def obeyed_commands(log: str) -> list[str]:
    """The names of the workflow commands that GitHub's runner would act on."""
    names, resume = [], None
    for line in log.splitlines():
        found = re.match(r"\s*::([\w-]+)[^:]*::(.*)", line) or re.search(r"##\[([\w-]+)()", line)
        if found and resume:
            resume = None if found[1] == resume else resume
        elif found and found[1] == "stop-commands":
            resume = found[2]
        elif found:
            names.append(found[1])
    assert resume is None, "commands were left switched off"
    return names


class Job:
    def __init__(self, host: StandIn, scratch: Path) -> None:
        self.host, self.origin, self.scratch = host, host.origin, scratch
        self.check_out(self.origin.head)

    def check_out(self, commit: str) -> None:
        self.folder = self.origin.check_out(self.scratch / "job", commit)
        self.environment = self.host.environment(self.scratch)

    def push(self, files) -> None:
        self.origin.push(files)
        self.check_out(self.origin.head)

    def suggest(self, *arguments, status=1, folder="."):
        with mock.patch.dict(os.environ, self.environment):
            done = command_line.run(self.folder / folder, "suggest", *arguments)
        assert done.status == status, done.err
        assert TOKEN not in done.out + done.err + self.summary
        assert set(obeyed_commands(done.out + done.err)) <= {"warning"}
        return done

    @property
    def summary(self) -> str:
        path = self.scratch / "summary.md"
        return path.read_text("utf-8") if path.exists() else ""

    @property
    def comments(self):
        return [post for post in self.host.posts if post.path]

    @property
    def text(self) -> str:
        return "\n".join(post.body for post in self.host.posts)

    def copy_of_head(self, name: str) -> Path:
        copy = self.scratch / name
        shutil.copytree(self.origin.folder, copy, ignore=shutil.ignore_patterns(".git"))
        return copy

    def written(self, *paths: str) -> dict[str, str]:
        """The files as `--write` leaves them."""
        copy = self.copy_of_head("written")
        command_line.run(copy, "--write")
        return {path: (copy / path).read_bytes().decode() for path in paths}

    def patched(self, *paths: str) -> dict[str, str]:
        """The files once the posted patches are applied. No suggestion may stand beside them."""
        assert not self.host.with_suggestions_committed()
        copy = self.copy_of_head("patched")
        for post in self.host.posts:
            for patch in post.blocks("diff"):
                command_line.git_apply(copy, patch.encode())
        return {path: (copy / path).read_bytes().decode() for path in paths}
