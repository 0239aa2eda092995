"""On random training steps, the tool agrees with the real framework.

AUTODIFF_FIX_PROGRAMS sets the number of PyTorch programs. TensorFlow gets a fifth as many.
"""

import json
import os
from pathlib import Path

import pytest

from programs import run

PROGRAMS = int(os.environ.get("AUTODIFF_FIX_PROGRAMS", "200"))
BATCH = 100
BATCHES = [
    (framework, start, min(start + BATCH, count))
    for framework, count in (("torch", PROGRAMS), ("tensorflow", PROGRAMS // 5))
    for start in range(0, count, BATCH)
]
DRIVER = """\
import json, pathlib, sys
sys.path.insert(0, {tests!r})
from evidence.differential import trial
trials = [vars(trial({framework!r}, seed)) for seed in range({start}, {stop})]
pathlib.Path("trials.json").write_text(json.dumps(trials))
print("RESULT []")
"""


def describe(trial: dict) -> str:
    findings = "\n".join(trial["findings"])
    fixed = f"\nfixed:\n{trial['fixed']}" if trial["fixed"] != trial["code"] else ""
    return f"seed {trial['seed']}: {trial['failure']}\n{trial['code']}\n{findings}{fixed}"


@pytest.mark.parametrize(("framework", "start", "stop"), BATCHES)
def test_tool_agrees_with_the_framework(framework, start, stop, tmp_path):
    tests = str(Path(__file__).parent.parent)
    driver = DRIVER.format(tests=tests, framework=framework, start=start, stop=stop)
    (tmp_path / "main.py").write_text(driver, encoding="utf-8")
    assert run(tmp_path, framework).error is None
    trials = json.loads((tmp_path / "trials.json").read_text())

    failed = sorted((each for each in trials if each["failure"]), key=lambda t: len(t["code"]))
    assert not failed, f"{len(failed)} failed. The shortest is {describe(failed[0])}"
    if len(trials) >= 40:
        assert any(each["compared"] for each in trials)
        assert {each["crashed"] for each in trials} == {True, False}
