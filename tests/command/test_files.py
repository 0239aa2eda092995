"""Files as people save them give the findings of a clean file, and keep their conventions."""

import json
import os
import re
import sys

import pytest

from autodiff_fix.sources import limits, source
from command_line import GAN, GAN_FIXED, TAPE, TAPE_FIXED, git_apply, notebook, run, save


def declared(encoding, remark):
    return lambda text: f"# -*- coding: {encoding} -*- {remark}\n{text}".encode(encoding)


def with_text_before_the_fix(text):
    return re.sub(r"    (disc_loss =|grads =)", r"    größe = 'ソ😀'; \1", text).encode()


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 3).encode(),
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "latin-1": declared("latin-1", "café"),
    "shift jis": declared("shift_jis", "表ソ"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "two spaces": lambda text: text.replace("    ", "  ").encode(),
    "form feeds": lambda text: text.replace("\n\ndef", "\n\f\n\fdef").encode(),
    "other line separators": lambda text: f"# \u2028 \x85 \x0b \x1c\n{text}".encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "backslashes": lambda text: re.sub(r"(_loss|grads) = ", r"\1 = \\\n        ", text).encode(),
    "non-ascii names": lambda text: text.replace("fake", "偽物").replace("tape", "bänd").encode(),
    "semicolons": lambda text: text.replace("backward()\n    ", "backward(); ").encode(),
    "text before the fix": with_text_before_the_fix,
}
SAMPLES = {"gan": (GAN, GAN_FIXED), "tape": (TAPE, TAPE_FIXED)}


def assert_fixed_both_ways(folder, name, before, after):
    path = save(folder, {name: before}) / name
    git_apply(folder, run(folder, "--diff").stdout)
    assert path.read_bytes() == after
    path.write_bytes(before)
    assert run(folder, "--write").status == 0
    assert path.read_bytes() == after


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("form", SAVED_AS)
def test_a_script_keeps_its_conventions(tmp_path, form, sample):
    assert_fixed_both_ways(tmp_path, "a.py", *map(SAVED_AS[form], SAMPLES[sample]))


def test_a_one_line_body_is_fixed(tmp_path):
    texts = (text.replace("    disc_loss =", "    if True: disc_loss =") for text in SAMPLES["gan"])
    assert_fixed_both_ways(tmp_path, "a.py", *(text.encode() for text in texts))


def messy_cells(code):
    head, body = code.split("\n\n\n")
    return [
        {"cell_type": "markdown", "source": ["loss.backward()"]},
        "!pip install torch \\\n  tensorflow\n%matplotlib inline\nfiles = !ls\npip list -v",
        "%%bash\nfor f in *; do echo $f; done",
        "this cell is broken (",
        "  x = 1\n  await download(x)",
        head,
        "def step():\n    pass",
        f"%%time\n{body.rstrip()}",
    ]


NOTEBOOKS = {
    "jupyter": lambda cells: notebook(*cells),
    "colab": lambda cells: notebook(*cells, indent=2, ensure_ascii=True).rstrip(),
    "one line": lambda cells: notebook(*cells, indent=None),
    "source as a string": lambda cells: notebook(*cells, as_string=True),
    "windows": lambda cells: b"\xef\xbb\xbf" + notebook(*cells).replace(b"\n", b"\r\n"),
}


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("form", NOTEBOOKS)
def test_a_notebook_changes_only_in_the_lines_of_its_fix(tmp_path, form, sample):
    saved = (NOTEBOOKS[form](messy_cells(code)) for code in SAMPLES[sample])
    assert_fixed_both_ways(tmp_path, "a.ipynb", *saved)


def test_cells_are_one_program_and_findings_name_cell_and_line(tmp_path):
    lines = [line.strip() for line in GAN.splitlines()[4:]]
    lines[3] = f"%time {lines[3]}"
    cells = ["import torch", "1 +", "\n".join(lines[:5]), "\n".join(lines[5:])]
    done = run(save(tmp_path, {"a.ipynb": notebook(*cells)}), "--format", "json")
    (finding,) = done.json["findings"]
    (edit,) = finding["fix"]["edits"]
    assert (finding["cell"], finding["line"], finding["column"]) == (4, 2, 39)
    assert (edit["cell"], edit["line"], edit["column"], edit["text"]) == (4, 2, 43, ".detach()")
    assert done.status == 1
    assert done.err.startswith("warning: a.ipynb:cell 2:1:4: this cell was skipped: syntax error")


@pytest.mark.parametrize(
    "content",
    [
        b"",
        notebook(GAN, kernelspec={"language": "R"}),
        notebook(f"%%writefile other.py\n{GAN}"),
        notebook({"cell_type": "raw", "source": GAN}),
    ],
    ids=["empty file", "another kernel", "another program", "raw cell"],
)
def test_a_notebook_without_python_is_clean(tmp_path, content):
    done = run(save(tmp_path, {"a.ipynb": content}), "a.ipynb")
    assert (done.status, done.err) == (0, "")


UNREADABLE = {
    "syntax": ("a.py", "x = 1\ndef (:\n", "a.py:2:5: syntax error"),
    "python 2 print": ("a.py", "print 'x'\n", "Python 2: convert"),
    "python 2 raise": ("a.py", "raise ValueError, 'x'\n", "Python 2: convert"),
    "conflict": ("a.py", "<<<<<<< HEAD\n", "finish the merge"),
    "no-break space": ("a.py", "x =\xa01\n", "replace it with a plain space"),
    "magic": ("a.py", "!pip install torch\n", "IPython syntax"),
    "no cookie": ("a.py", b"\n# caf\xe9\n", "a.py:2: byte 0xe9 is not valid utf-8; save it"),
    "wrong cookie": ("a.py", "# coding: klingon\n", "names no text encoding: klingon"),
    "utf-16": ("a.py", "x = 1".encode("utf-16"), "UTF-16"),
    "null byte": ("a.py", "x = 1\n\0", "a.py:2: holds a null byte"),
    "deep brackets": ("a.py", "(" * 5000, "too many nested parentheses"),
    "long chain": ("a.py", "x = " + "-" * 100_000 + "1", "nested too deeply"),
    "long sum": ("a.py", "x = 1" + "+1" * 100_000, "nested too deeply"),
    "cut short": ("a.ipynb", notebook("x")[:-20], "is not a notebook"),
    "other json": ("a.ipynb", "[]", "no list of cells"),
    "deep json": ("a.ipynb", "[" * 1_000_000, "nested too deeply"),
    "format 3": ("a.ipynb", '{"worksheets": []}', "jupyter nbconvert"),
    "lfs": ("a.ipynb", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    "odd source": (
        "a.ipynb",
        json.dumps({"cells": [{"cell_type": "code", "source": {"a": 1}}]}),
        "cell 1",
    ),
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_an_unreadable_file_gets_one_line_and_the_others_are_fixed(tmp_path, kind):
    name, content, message = UNREADABLE[kind]
    done = run(save(tmp_path, {name: content, "b.py": GAN}), name, "b.py", "--write")
    (line,) = done.err.splitlines()
    assert done.status == 2
    assert line.startswith(f"error: {name}")
    assert message in line
    assert (tmp_path / "b.py").read_text() == GAN_FIXED


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="this interpreter knows the syntax")
@pytest.mark.parametrize("code", ["type X = int", "def f[T](x): pass", 'f"{x["a"]}"'])
def test_newer_syntax_names_the_way_out(tmp_path, code):
    done = run(save(tmp_path, {"a.py": code}), "a.py")
    assert "looks like Python 3.12, and autodiff-fix is running on 3.11: install it" in done.err


def test_a_walked_file_is_parsed_only_if_it_could_hold_a_fault(tmp_path):
    save(tmp_path, {"old.py": "print 'x'\n", "train.py": f"{GAN}print 'x'\n"})
    assert [each["path"] for each in run(tmp_path, "--format", "json").json["errors"]] == [
        "train.py"
    ]


def test_a_file_past_a_size_limit_is_refused_and_not_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CODE_CHARACTERS", 1000)
    monkeypatch.setattr(source, "MAX_FILE_BYTES", 1_000_000)
    save(tmp_path, {"code.py": GAN * 10, "code.ipynb": notebook(GAN * 10), "huge.py": "#" * 2**20})
    errors = run(tmp_path, "--format", "json").json["errors"]
    assert [error["message"].split(";")[0] for error in errors] == [
        "has more than 1,000 characters of code",
        "has more than 1,000 characters of code",
        "is larger than 1 MB",
    ]


def test_a_notebook_with_large_outputs_is_fixed(tmp_path):
    picture = {"cell_type": "code", "source": "", "outputs": [{"image/png": "A" * 20_000_000}]}
    save(tmp_path, {"a.ipynb": notebook(picture, GAN)})
    assert run(tmp_path, "--write").status == 0
    assert (tmp_path / "a.ipynb").read_bytes() == notebook(picture, GAN_FIXED)


def test_code_nested_past_the_limit_is_reported_and_not_rewritten(tmp_path):
    save(tmp_path, {"a.py": GAN + "x = 1" + " + 1" * 1500 + "\n"})
    (finding,) = run(tmp_path, "--format", "json").json["findings"]
    assert finding["fix"] is None
    assert "nested more than 1,000 levels" in finding["advice"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_is_refused_and_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "a.py")
    assert run(tmp_path).status == 0
    assert "a.py: is not a regular file" in run(tmp_path, "a.py").err
