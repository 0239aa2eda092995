"""A sketch parses functions late, and then is the tree that a full parse gives."""

import ast
import textwrap
from pathlib import Path

import pytest

from autodiff_fix.analysis.sketches import Unread, sketch_of
from autodiff_fix.sources.errors import SourceError
from autodiff_fix.sources.project import Project

ROOT = Path(__file__).parents[2]
PADDING = "".join(f"value{n} = compute({n}, 'é')\n" for n in range(15))


def function(name, margin="", step="    ", last="return value0\n"):
    return textwrap.indent(f"def {name}(self):\n" + textwrap.indent(PADDING + last, step), margin)


LAYOUTS = {
    "decorated": "@first\n@second(\n    1)\n" + function("f") + function("g"),
    "methods": "class A:\n" + function("f", "    ") + "    size = 1\n" + function("g", "    "),
    "tabs": "class A:\n" + function("f", "\t", "\t") + function("g", "\t", "\t"),
    "under a test": "if a:\n" + function("f", "  ") + "else:\n" + function("f", "  "),
    "in a handler": "try:\n  pass\nexcept E:\n" + function("f", "  ") + function("g"),
    "a comment at the margin": function("f") + "# aside\n    return 2\n" + function("g"),
    "text at the margin": function("f", last='text = """\n') + 'def g():\n"""\n' + function("h"),
    "a bracket at the margin": function("f", last="return (\n") + "1)\n" + function("g"),
    "a bracket in a string": function("f", last="return '('\n") + function("g"),
    "a bracket in a comment": function("f", last="pass  # [0, 1\n") + function("g") + "f()\n",
    "a backslash": function("f", last="return 1 + \\\n") + "2\n" + function("g"),
    "code in a string": 'text = """\n' + function("f") + '"""\n' + function("g"),
    "no final newline": function("f").rstrip(),
    "CRLF": (function("f") + function("g")).replace("\n", "\r\n"),
    "a form feed": function("f") + "\f\n" + function("g"),
}


def source_of(folder, code):
    path = folder / "module.py"
    path.write_bytes(code.encode())
    return Project(folder).load(path)


def dumped(tree):
    """A sketch knows on which line a block around a function ends, but not in which column."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef | ast.If | ast.Try | ast.ExceptHandler):
            node.end_col_offset = None
    return ast.dump(tree, include_attributes=True)


def assert_same_tree(source):
    assert dumped(sketch_of(source).tree) == dumped(ast.parse(source.text))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sketch_becomes_the_full_tree(tmp_path, layout):
    assert_same_tree(source_of(tmp_path, LAYOUTS[layout]))


def test_so_does_every_file_of_this_project():
    project = Project(ROOT)
    for path in (ROOT / "codemods").rglob("*.py"):
        assert_same_tree(project.load(path))


def test_a_syntax_error_shows_only_inside_its_function(tmp_path):
    source = source_of(tmp_path, function("sound") + function("broken", last="return 1 +\n"))
    sound, broken = sketch_of(source).tree.body
    assert type(sound) is type(broken) is Unread
    assert isinstance(sound.body[-1], ast.Return)
    with pytest.raises(SourceError) as raised:
        _ = broken.body
    assert raised.value.line == 34
