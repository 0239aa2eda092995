"""Run a folder's `main.py` and read the numbers on its `RESULT` line.

Importing a framework takes seconds and a program a fraction of one, so a worker per framework
imports it once and forks for each program. Off Linux, where fork is missing or unsafe after such
an import, each program gets an interpreter of its own.
"""

import atexit
import functools
import gc
import importlib
import json
import math
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import traceback
from dataclasses import dataclass
from pathlib import Path

CAN_FORK = sys.platform == "linux"
TIME_LIMIT_SECONDS = 120

# Optimizers import torch._dynamo on first use, which takes longer than any program.
_PRELOAD = {"tensorflow": ("tensorflow", "keras"), "torch": ("torch", "torch._dynamo")}
_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "-1",
    "KERAS_BACKEND": "tensorflow",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUTF8": "1",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_NUM_INTEROP_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
}


@dataclass(frozen=True)
class Outcome:
    """The numbers that a program printed last, or why there are none. One of the two is None."""

    numbers: tuple[float, ...] | None
    error: str | None

    def matches(self, other: "Outcome") -> bool:
        """Whether both programs ran and gave the same numbers, up to float32 rounding."""
        if self.numbers is None or other.numbers is None:
            return False
        return len(self.numbers) == len(other.numbers) and all(
            math.isclose(ours, theirs, rel_tol=1e-4, abs_tol=1e-6)
            for ours, theirs in zip(self.numbers, other.numbers, strict=True)
        )


_outcomes: dict[object, Outcome] = {}


def run(folder: Path, framework: str) -> Outcome:
    """Run `folder/main.py`. Programs are seeded, so folders with equal contents run only once."""
    key = (framework, tuple(contents(folder).items()))
    if key not in _outcomes:
        _outcomes[key] = run_forked(folder, framework) if CAN_FORK else run_alone(folder)
    return _outcomes[key]


def contents(folder: Path) -> dict[str, bytes]:
    """Every file under `folder` but bytecode, by its relative path."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if path.is_file() and path.suffix != ".pyc"
    }


def run_alone(folder: Path) -> Outcome:
    try:
        done = subprocess.run(
            [sys.executable, "main.py"],
            cwd=folder,
            env=os.environ | _ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIME_LIMIT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Outcome(None, f"still running after {TIME_LIMIT_SECONDS} seconds")
    return _outcome(done.returncode, done.stdout, done.stderr)


def run_forked(folder: Path, framework: str) -> Outcome:
    worker = _worker(framework)
    print(json.dumps(str(folder.resolve())), file=worker.stdin, flush=True)
    reply = worker.stdout.readline()
    if not reply:
        raise RuntimeError(f"the {framework} worker stopped: is {framework} installed?")
    return _outcome(*json.loads(reply))


def _outcome(status: int, stdout: str, stderr: str) -> Outcome:
    if status != 0:
        return Outcome(None, f"exit status {status}\n{stderr}")
    word, _, numbers = stdout.rstrip().rpartition("\n")[2].partition(" ")
    try:
        if word == "RESULT":
            return Outcome(tuple(float(number) for number in json.loads(numbers)), None)
    except (TypeError, ValueError):
        pass
    return Outcome(None, f"the last line is not `RESULT [numbers]`:\n{stdout}")


@functools.cache
def _worker(framework: str) -> subprocess.Popen[str]:
    worker = subprocess.Popen(
        [sys.executable, "-P", __file__, *_PRELOAD[framework]],
        env=os.environ | _ENVIRONMENT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    )
    atexit.register(worker.communicate)
    return worker


def _serve(modules: list[str]) -> None:
    """Answer each folder named on stdin with the status, stdout and stderr of its program."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What an import prints must not pass for a reply.
    for module in modules:
        importlib.import_module(module)
    sys.stdout.flush()
    gc.freeze()  # A child's collector would otherwise touch, and so copy, the whole heap.

    for request in sys.stdin:
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            child = os.fork()
            if child == 0:
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                os.dup2(stdout.fileno(), 1)
                os.dup2(stderr.fileno(), 2)
                os._exit(_run_main(json.loads(request)))
            reply = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])]
            for stream in (stdout, stderr):
                stream.seek(0)
                reply.append(stream.read().decode(errors="replace"))
        print(json.dumps(reply), file=replies, flush=True)


def _run_main(folder: str) -> int:
    signal.alarm(TIME_LIMIT_SECONDS)
    try:
        os.chdir(folder)
        sys.path.insert(0, folder)
        sys.argv = ["main.py"]
        runpy.run_path(os.path.join(folder, "main.py"), run_name="__main__")
    except BaseException as error:
        if not (isinstance(error, SystemExit) and not error.code):
            traceback.print_exc()
            return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


if __name__ == "__main__":
    _serve(sys.argv[1:])
