"""The text report, on findings whose wording does not change with the rules."""

import pytest

from autodiff_fix_cli.terminal import console
from command_line import notebook, run, save
from pipeline.scripted import Fault


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")


def test_a_whole_diagnostic(tmp_path, script):
    script.faults = [Fault("bad", {"": "good"}, elsewhere={"b.py": ("old", "new")})]
    save(tmp_path, {"a.py": "if 表:\n\t表 = bad\n", "b.py": "old\nx\nold\nx\nx\nx\nf(old)\n"})
    assert (
        run(tmp_path).out
        == """\
a.py:2:6: tape-reuse: it is wrong
   |
 2 |     表 = bad
   |          ^^^ here
   |
   in b.py
 1 | old
   | --- related
 2 | x
 3 | old
   | --- related
...
 7 | f(old)
   |   --- related
   |
   = why: because
   = fix (safe): mend it
 2 -     表 = bad
 2 +     表 = good
   in b.py
 1 - old
 1 + new
...
 3 - old
 3 + new
...
 7 - f(old)
 7 + f(new)

1 finding, with a safe fix. Apply it with --write; add --verify to check the gradients first.
"""
    )


def test_a_notebook_is_shown_by_cell_and_as_it_was_written(tmp_path, script):
    script.faults = [Fault("hopeless")]
    save(tmp_path, {"a.ipynb": notebook({"cell_type": "markdown"}, "!ls\n%time hopeless")})
    assert (
        run(tmp_path).out
        == """\
a.ipynb:cell 2:2:7: tape-reuse: it is wrong
   |
 2 | %time hopeless
   |       ^^^^^^^^ here
   |
   = why: because
   = by hand: think

1 finding, with no automatic fix.
"""
    )


def test_a_very_long_line_is_cut_around_its_mark(tmp_path, script):
    script.faults = [Fault("bad")]
    save(tmp_path, {"a.py": "x = [" + "1, " * 5000 + "bad" + ", 1" * 5000 + "]\n"})
    code, mark = run(tmp_path).out.splitlines()[2:4]
    assert len(code) < 220
    assert code.index("bad") == mark.index("^^^")


@pytest.mark.parametrize("flags", [[], ["--diff"]])
def test_control_characters_in_code_do_not_reach_a_terminal(tmp_path, script, monkeypatch, flags):
    monkeypatch.setenv("NO_COLOR", "1")
    script.faults = [Fault("bad", {"": "good"})]
    save(tmp_path, {"a.py": "bad  # \x1b]0;title\x07 \u202e ##[error]\n"})
    done = run(tmp_path, *flags, terminal=True)
    assert "# \\x1b]0;title\\x07 \\u202e ##\\[error]" in done.out
    assert all(line.isprintable() for line in (done.out + done.err).splitlines())


def test_colour_and_progress_are_for_terminals_only(tmp_path, script, monkeypatch):
    monkeypatch.setattr(console, "_QUIET_SECONDS", 0)
    script.faults = [Fault("bad")]
    save(tmp_path, {"a.py": "bad\n"})
    seen, piped = run(tmp_path, terminal=True), run(tmp_path)
    assert "\x1b[31m^^^ here\x1b[0m" in seen.out
    assert "] 1 of 1 files" in seen.err
    assert ("\x1b" in piped.out, piped.err) == (False, "")


def test_verbose_lists_blind_spots(tmp_path, script):
    save(tmp_path, {"a.ipynb": notebook("1", "x = mystery")})
    note = "note: a.ipynb:cell 2:1:5: the analysis lost track: it is a mystery"
    assert run(tmp_path, "--verbose").err.splitlines() == [note]
    assert run(tmp_path).err == ""


def test_statistics_count_by_rule(tmp_path, script):
    script.faults = [Fault("bad", {"": "good"}), Fault("hopeless", rule="cut-graph")]
    done = run(save(tmp_path, {"a.py": "bad\nhopeless\nbad\n"}), "--statistics")
    assert done.status == 1
    assert done.out.splitlines()[:3] == [
        "findings  fixable  rule",
        "       2        2  tape-reuse",
        "       1        0  cut-graph",
    ]
