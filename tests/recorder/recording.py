"""Records many programs with one import of each framework, and with no static analysis.

A worker imports the framework once and forks for each program, which the recorder then joins as it
would from `sitecustomize`. `test_command.py` covers that way in.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

_PRELOAD = {"tensorflow": ("tensorflow", "keras"), "torch": ("torch", "torch._dynamo")}
_ENVIRONMENT = {
    "KERAS_BACKEND": "tensorflow",
    "OMP_NUM_THREADS": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_NUM_INTEROP_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
}
_FOR_DEVICE = {"cpu": {"CUDA_VISIBLE_DEVICES": "-1"}, "gpu": {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}}
_SECONDS = 120


def record(folder, framework, steps=60, is_plain=False, device="cpu"):
    """The recording of `folder/main.py`, and what it printed. A plain run has no recorder."""
    from autodiff_fix.verify.recorder import results

    with tempfile.TemporaryDirectory() as scratch:
        job = {"root": str(folder.resolve()), "results": scratch, "steps": steps, "device": device}
        job["is_plain"] = is_plain
        worker = _worker(framework, device)
        print(json.dumps(job), file=worker.stdin, flush=True)
        status = int(worker.stdout.readline())
        out, errors = (Path(scratch, name).read_text() for name in ("out", "errors"))
        failure = f"it ended with status {status}" if status else ""
        return results.read(results.written_in(Path(scratch)), failure, errors), out


def observed(folder, recording):
    from autodiff_fix.sources.project import Project
    from autodiff_fix.verify.recorder.marks import Marks
    from autodiff_fix.verify.recorder.sightings import observed_in

    return observed_in(recording, Marks(Project(folder.resolve(), {}), recording))


@functools.cache
def _worker(framework, device):
    from autodiff_fix.verify.runner import copy_probe

    probe = tempfile.TemporaryDirectory()
    copy_probe(Path(probe.name))
    worker = subprocess.Popen(
        [sys.executable, "-P", __file__, probe.name, *_PRELOAD[framework]],
        env=os.environ | _ENVIRONMENT | _FOR_DEVICE[device],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    )
    atexit.register(probe.cleanup)
    atexit.register(worker.communicate)
    return worker


def _serve(probe, modules):
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    sys.path.append(probe)
    for module in (*modules, f"autodiff_fix_probe.recorder.on_{modules[0]}"):
        importlib.import_module(module)
    gc.freeze()
    for request in sys.stdin:
        job = json.loads(request)
        child = os.fork()
        if child == 0:
            for number, name in ((1, "out"), (2, "errors")):
                os.dup2(os.open(Path(job["results"], name), os.O_WRONLY | os.O_CREAT), number)
            os._exit(_run(job))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=replies, flush=True)


def _run(job):
    signal.alarm(_SECONDS)
    os.chdir(job["root"])
    sys.path.insert(0, job["root"])
    sys.argv = ["main.py"]
    startup, error = importlib.import_module("autodiff_fix_probe.recorder.startup"), None
    log = None if job["is_plain"] else startup.join(job)
    try:
        runpy.run_path(os.path.join(job["root"], "main.py"), run_name="__main__")
    except Exception as caught:
        traceback.print_exc()
        error = caught
    if log:
        log.finish("ended", error)
    sys.stdout.flush()
    return int(error is not None)


if __name__ == "__main__":
    _serve(sys.argv[1], sys.argv[2:])
