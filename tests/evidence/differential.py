"""Compare what the tool says and writes with what the framework does, on one drawn program."""

import importlib
import runpy
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import autodiff_fix
from evidence.layouts import LAYOUTS, Files, laid_out
from programs import Outcome

# A graph that is retained but stepped over fails with the second message instead of the first.
TORCH_CRASHES = ("second time", "modified by an inplace operation")
PREDICTED_CRASHES = {
    "second-backward": TORCH_CRASHES,
    "carried-state": TORCH_CRASHES,
    "inplace-op": (
        "modified by an inplace operation",
        "leaf Variable",
        "detached in-place",
        "is a view and is being modified inplace",
    ),
    "tape-reuse": ("non-persistent",),
}


@dataclass(frozen=True)
class Trial:
    seed: int
    layout: str
    code: str
    crashed: bool
    findings: list[str]
    fixed: str
    compared: bool
    # It crashes, and nothing is reported.
    missed: str | None
    failure: str | None


def write(files: Files, folder: str) -> None:
    for name, code in {**files, "pyproject.toml": ""}.items():
        Path(folder, name).write_text(code, encoding="utf-8")


def execute(files: Files) -> Outcome:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        write(files, folder)  # AutoGraph reads a function's source from its file.
        sys.path.insert(0, folder)
        try:
            return Outcome(tuple(runpy.run_path(f"{folder}/main.py")["RESULT"]), None)
        except Exception as error:
            return Outcome(None, f"{type(error).__name__}: {error}")
        finally:
            sys.path.remove(folder)
            for name in files:
                sys.modules.pop(name.removesuffix(".py"), None)


def examine(files: Files) -> tuple[autodiff_fix.Result, autodiff_fix.Result, Files]:
    with tempfile.TemporaryDirectory() as folder:
        write(files, folder)
        found = autodiff_fix.check_paths(folder)
        repair = autodiff_fix.fix_paths(folder) if found.findings else found
        return found, repair, {name: Path(folder, name).read_text("utf-8") for name in files}


def shown(files: Files) -> str:
    return "".join(f"# {name}\n{code}" for name, code in files.items())


def trial(generator: str, seed: int) -> Trial:
    """`generator` is a module beside this one."""
    program = importlib.import_module(f"evidence.{generator}").draw(seed)
    is_torch = generator.startswith("torch")
    layout = (*LAYOUTS, LAYOUTS[0])[seed % 4] if is_torch else LAYOUTS[0]
    files = laid_out(program.text(), layout)
    found, repair, fixed = examine(files)
    before = execute(files)
    after = execute(fixed) if repair.fixed else before
    compared = bool(repair.fixed) and not repair.findings
    failure = missed = None
    if found.errors or repair.errors:
        failure = f"tool error: {[*found.errors, *repair.errors][0].message}"
    elif repair.fixed and after.error and not (before.error and is_autodiff_error(after.error)):
        failure = f"wrong fix: the result raises {after.error[:70]}"
    elif (
        repair.fixed
        and not before.error
        and not any(each.fix and each.fix.changes_results for each in repair.fixed)
        and not same_numbers(before, after)
        and (is_torch or not before.matches(after))  # Graphs may be fused anew.
    ):
        failure = "wrong fix: other numbers, though changes_results is false"
    elif rule := unmet_prediction(found.findings, before, shown(files)):
        failure = f"false alarm: {rule}, but no such crash"
    elif after.error and not repair.findings:
        missed, compared = after.error[:70], False
    elif compared and not any(
        same_numbers(after, right := execute({"main.py": text})) or after.matches(right)
        for text in program.references()
    ):
        failure = "wrong fix: not the numbers of any reference"
    findings = [
        f"{each.path.name}:{each.line}: {each.rule} ({each.fix and each.fix.safety}): "
        f"{each.message}"
        for each in found.findings
    ]
    crashed = bool(before.error)
    return Trial(
        seed, layout, shown(files), crashed, findings, shown(fixed), compared, missed, failure
    )


def is_autodiff_error(error: str) -> bool:
    """Such an error may be a second fault, which the first one hid."""
    return any(message in error for each in PREDICTED_CRASHES.values() for message in each)


def same_numbers(first: Outcome, second: Outcome) -> bool:
    """To the last bit, and with NaN equal to itself."""
    return first.numbers is not None and repr(first.numbers) == repr(second.numbers)


def unmet_prediction(findings, outcome: Outcome, code: str) -> str | None:
    """Of several faults, only the first shows."""
    predicted = [
        each.rule
        for each in findings
        if each.rule in PREDICTED_CRASHES
        # A retained history may only grow.
        and not (each.rule == "carried-state" and "retain_graph" in code)
    ]
    messages = [message for rule in predicted for message in PREDICTED_CRASHES[rule]]
    is_met = any(message in (outcome.error or "") for message in messages)
    return predicted[0] if predicted and not is_met else None
