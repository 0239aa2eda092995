"""How a program is written does not change its findings, and a repair is final.

AUTODIFF_FIX_EXAMPLES sets the number of examples for each property.
"""

import ast
import functools
import os
import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

import autodiff_fix
from command_line import save
from evidence import disguises

FIXTURES = Path(__file__).parents[2] / "fixtures"
PROGRAMS = {
    path.parents[1].relative_to(FIXTURES).as_posix(): path.read_text("utf-8")
    for path in sorted(FIXTURES.glob("*/*/before/main.py"))
    if len(list(path.parent.rglob("*.py"))) == 1
}
WRAPS = [disguises.wrap_in_function, disguises.wrap_in_class]
DISGUISES = [disguises.rename, disguises.realias, disguises.reformat, disguises.move_helper, *WRAPS]

cases = st.sampled_from(sorted(PROGRAMS))
seeds = st.integers(0, 999)
quickly = settings(
    max_examples=int(os.environ.get("AUTODIFF_FIX_EXAMPLES", "40")),
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # A fixture has no smaller form.
    suppress_health_check=[HealthCheck.too_slow],
)


def disguised(case: str, disguise, seed: int) -> disguises.Files:
    return disguise(ast.parse(PROGRAMS[case]), random.Random(seed))


def findings(files: disguises.Files) -> list[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        result = autodiff_fix.check_paths(save(Path(folder), files | {"pyproject.toml": ""}))
    assert not result.errors
    return sorted(
        (each.rule, each.fix.safety if each.fix else "no fix") for each in result.findings
    )


@functools.cache
def original_findings(case: str) -> list[tuple[str, str]]:
    return findings({"main.py": PROGRAMS[case]})


@pytest.mark.parametrize("disguise", DISGUISES)
@quickly
@given(case=cases, seed=seeds)
@example(case="cut-graph/step-method-of-an-unseen-loop", seed=0)
@example(case="frozen-random/augmentation-in-dataset-map", seed=0)
def test_findings_stay_the_same(disguise, case, seed):
    expected, found = original_findings(case), findings(disguised(case, disguise, seed))
    if disguise in WRAPS:  # A module keeps its tape for ever, but a function frees it on return.
        expected, found = ([f for f in fs if f[0] != "tape-release"] for fs in (expected, found))
    assert found == expected


@pytest.mark.parametrize("unsafe", [False, True], ids=["safe", "unsafe"])
@quickly
@given(case=cases, disguise=st.sampled_from(DISGUISES), seed=seeds)
def test_repair_compiles_and_is_final(unsafe, case, disguise, seed):
    with tempfile.TemporaryDirectory() as folder:
        root = save(Path(folder), disguised(case, disguise, seed) | {"pyproject.toml": ""})
        assert not autodiff_fix.fix_paths(root, unsafe_fixes=unsafe).errors
        for path in root.glob("*.py"):
            compile(path.read_bytes(), path.name, "exec")
        again = autodiff_fix.fix_paths(root, unsafe_fixes=unsafe)
    assert (again.fixed, again.changed, again.errors) == ((), (), ())
