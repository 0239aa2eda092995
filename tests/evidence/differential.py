"""Compare what the tool says and writes with what the framework does, on one drawn program."""

import runpy
import tempfile
from dataclasses import dataclass
from pathlib import Path

import autodiff_fix
from evidence import tensorflow_steps, torch_steps
from programs import Outcome

GENERATORS = {"torch": torch_steps.draw, "tensorflow": tensorflow_steps.draw}
# A graph that is retained but stepped over fails with the second message instead of the first.
TORCH_CRASHES = ("second time", "modified by an inplace operation")
PREDICTED_CRASHES = {
    "second-backward": TORCH_CRASHES,
    "carried-state": TORCH_CRASHES,
    "tape-reuse": ("non-persistent",),
}


@dataclass(frozen=True)
class Trial:
    seed: int
    code: str
    crashed: bool
    findings: list[str]
    fixed: str
    compared: bool
    failure: str | None


def execute(code: str) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "drawn.py")  # AutoGraph reads a function's source from its file.
        path.write_text(code, encoding="utf-8")
        try:
            return Outcome(tuple(runpy.run_path(str(path))["RESULT"]), None)
        except Exception as error:
            return Outcome(None, f"{type(error).__name__}: {error}")


def trial(framework: str, seed: int) -> Trial:
    program = GENERATORS[framework](seed)
    code = program.text()
    found, repair = autodiff_fix.check_code(code), autodiff_fix.fix_code(code)
    before = execute(code)
    after = execute(repair.code) if repair.fixed else before
    compared = bool(repair.fixed) and not repair.findings
    failure = None
    if found.errors or repair.errors:
        failure = f"tool error: {[*found.errors, *repair.errors][0].message}"
    elif repair.fixed and after.error and (compared or not before.error):
        failure = f"wrong fix: the result raises {after.error[:70]}"
    elif (
        repair.fixed
        and not before.error
        and not any(each.fix and each.fix.changes_results for each in repair.fixed)
        and before.numbers != after.numbers
        and not (framework == "tensorflow" and before.matches(after))  # Graphs may be fused anew.
    ):
        failure = "wrong fix: other numbers, though changes_results is false"
    elif compared and not any(after.matches(execute(text)) for text in program.references()):
        failure = "wrong fix: not the numbers of any reference"
    elif rule := unmet_prediction(found.findings, before, code):
        failure = f"false alarm: {rule}, but no such crash"
    elif before.error and not found.findings:
        failure = f"missed: {before.error[:70]}"
    findings = [
        f"{each.line}: {each.rule} ({each.fix.safety if each.fix else 'no fix'}): {each.message}"
        for each in found.findings
    ]
    return Trial(seed, code, bool(before.error), findings, repair.code, compared, failure)


def unmet_prediction(findings, outcome: Outcome, code: str) -> str | None:
    for finding in findings:
        if finding.rule == "carried-state" and "retain_graph" in code:
            continue  # A retained history may only grow.
        messages = PREDICTED_CRASHES.get(finding.rule, ())
        if messages and not any(message in (outcome.error or "") for message in messages):
            return finding.rule
    return None
