"""A large package gets less effort than a program, and that costs no fault within one file."""

from __future__ import annotations

import textwrap
from pathlib import Path

import pytest

from autodiff_fix.analysis import limits
from autodiff_fix.analysis.candidates import worth_analysing
from autodiff_fix.findings import Finding
from autodiff_fix.pipeline import Options, check
from autodiff_fix.rules import examine
from autodiff_fix.sources.project import Project
from autodiff_fix.sources.settings import Settings

FIXTURES = Path(__file__).parents[2] / "fixtures"
SINGLE_FILES = [
    folder / "main.py"
    for folder in sorted(FIXTURES.glob("*/*/before"))
    if [each.name for each in folder.iterdir() if each.name != "__pycache__"] == ["main.py"]
]


@pytest.fixture
def library(tmp_path: Path) -> Path:
    package = tmp_path / "library"
    package.mkdir()
    for name in ("__init__", *(f"part{n}" for n in range(limits.MODULES_IN_A_PROGRAM + 10))):
        (package / f"{name}.py").touch()
    return package


def findings_of(root: Path, path: Path, code: str) -> list[Finding]:
    path.write_text(code, encoding="utf-8")
    project = Project(root)
    if not worth_analysing(path, path.read_bytes(), project):
        return []
    return list(examine(path, project, Settings()).findings)


def summary(findings: list[Finding]) -> set[tuple[str, int, object]]:
    return {(each.rule, each.at.line, each.fix and each.fix.safety) for each in findings}


def assert_same_as_alone(library: Path, code: str) -> list[Finding]:
    alone = findings_of(library.parent, library.parent / "alone.py", code)
    assert summary(findings_of(library.parent, library / "main.py", code)) == summary(alone)
    return alone


@pytest.mark.parametrize("path", SINGLE_FILES, ids=lambda path: "/".join(path.parts[-4:-2]))
def test_a_fixture_has_the_same_findings_in_a_library(library: Path, path: Path) -> None:
    code = path.read_text(encoding="utf-8")
    assert_same_as_alone(library, code)
    assert_same_as_alone(library, "def whole():\n" + textwrap.indent(code, "    "))


TRACED_FAULTS = {
    "a lambda's closure": """
        def main(x):
            scale = 1.0
            f = tf.function(lambda y: y * scale)
            f(x)
            scale = 2.0
            return f(x)
    """,
    "a function that is handed in": """
        def compiled(work):
            return tf.function(work)

        def grow(x):
            return x * tf.Variable(1.0)

        def main(x):
            return compiled(grow)(x)
    """,
    "a callback of the traced function": """
        @tf.function
        def run(work, x):
            return work(x)

        def grow(x):
            return x * tf.Variable(1.0)

        def main(x):
            return run(grow, x)
    """,
    "an object that is called": """
        class Scaler:
            def __call__(self, x):
                return x * tf.Variable(1.0)

        scaler = Scaler()

        @tf.function
        def run(x):
            return scaler(x)
    """,
    "a layer under another name": """
        from keras.layers import Dense as Linear

        @tf.function
        def run(x):
            return Linear(3)(x)
    """,
    "a dict that is changed under another name": """
        config = {"scale": 1.0}

        @tf.function
        def run(x):  # A comment ends this line.
            scale = max(0, config["scale"])
            return x * scale

        def double(settings):
            settings["scale"] = 2.0

        def main(x):
            run(x)
            double(config)
            return run(x)
    """,
}


@pytest.mark.parametrize("kind", TRACED_FAULTS)
def test_the_screen_lets_an_indirect_fault_through(library: Path, kind: str) -> None:
    code = "import tensorflow as tf\n" + textwrap.dedent(TRACED_FAULTS[kind])
    assert assert_same_as_alone(library, code)


def test_a_trace_that_can_break_no_rule_is_not_parsed(library: Path) -> None:
    code = b"import tensorflow as tf\n\n@tf.function\ndef double(x):\n    return x * 2\n"
    project = Project(library.parent)
    assert worth_analysing(library.parent / "alone.py", code, project)
    assert not worth_analysing(library / "main.py", code, project)


def test_a_loop_around_an_imported_pass_is_followed(library: Path) -> None:
    (library / "passes.py").write_text("def learn(loss):\n    loss.backward()\n")
    code = """\
import torch
from .passes import learn

def train(batches):
    model = torch.nn.Linear(2, 1)
    hidden = model(torch.ones(2)).tanh()
    for batch in batches:
        learn((hidden * batch).sum())
"""
    assert findings_of(library.parent, library / "main.py", code)


FROZEN = """\
import tensorflow as tf

class Scaler:
    def __init__(self):
        self.scale = 1.0

    @tf.function
    def apply(self, x):
        return x * self.scale

    def decay(self):
        self.scale *= 0.5
"""


@pytest.mark.parametrize(
    "user",
    [
        "from . import main\n\ndef use(given):\n    given.decay()\n    given.scale = 3.0\n",
        "from .main import Scaler\n\nprint Scaler\n",
    ],
    ids=["it is not run", "it cannot be parsed"],
)
def test_no_fix_is_safe_beside_a_user_that_was_not_followed(library: Path, user: str) -> None:
    def safeties() -> list[object]:
        findings = check([library / "main.py"], Options()).findings
        return [each.fix and each.fix.safety for each in findings]

    (library / "main.py").write_text(FROZEN)
    assert safeties() == ["safe"]
    (library / "user.py").write_text(user)
    assert safeties() in ([None], ["unsafe"])
