from dataclasses import replace

import pytest

from autodiff_fix.changes import Enclose, Insert, Replace, Side, Span, Surround
from autodiff_fix.findings import Finding, Fix, Safety, Verdict, Verification
from autodiff_fix.pipeline.applying import compatible
from autodiff_fix.pipeline.rendering import rendered
from autodiff_fix.rewrite.document import span_of
from autodiff_fix.sources.project import Project
from autodiff_fix_cli import verifying
from command_line import found, git_apply, run, save
from pipeline.scripted import Fault

ACROSS = Fault("bad", {"": "good"}, elsewhere={"b.py": ("old", "new")})


def test_overlapping_fixes_take_turns_and_are_reported_where_they_first_stood(tmp_path, script):
    script.faults = [
        Fault("top", {"": "first = 1\nsecond"}),
        Fault(r"f\(", {"x": "y", r"f\(": "g("}),
        Fault("zed", {"[xy], zed": "y, done"}, rule="cut-graph"),
    ]
    save(tmp_path, {"a.py": "top = 0\nf(x, zed)\n"})
    done = run(tmp_path, "--write", "--format", "json")
    assert (tmp_path / "a.py").read_text() == "first = 1\nsecond = 0\ng(y, done)\n"
    assert [(each["line"], each["column"]) for each in done.json["fixed"]] == [
        (1, 1),
        (2, 1),
        (2, 6),
    ]
    assert (done.status, done.json["findings"]) == (0, [])


def test_an_edit_that_several_fixes_share_is_made_once(tmp_path, script):
    script.faults = [Fault("bad", {"": "good", "(?<=^head)": "er"})]
    save(tmp_path, {"a.py": "head\nbad\nbad\n"})
    assert len(run(tmp_path, "--write", "--format", "json").json["fixed"]) == 2
    assert (tmp_path / "a.py").read_text() == "header\ngood\ngood\n"


def test_a_fault_that_a_fix_uncovers_is_fixed_in_the_same_run(tmp_path, script):
    script.faults = [Fault("one", {"": "two"}), Fault("two", {"": "three"}, rule="cut-graph")]
    save(tmp_path, {"a.py": "one\n"})
    patch = run(tmp_path, "--diff").stdout
    git_apply(tmp_path, patch)
    assert (tmp_path / "a.py").read_text() == "three\n"


def test_findings_that_are_left_have_their_new_lines(tmp_path, script):
    script.faults = [Fault("bad", {"": "a\nb"}), Fault("hopeless")]
    save(tmp_path, {"a.py": "bad\nhopeless\n"})
    done = run(tmp_path, "--write", "--format", "json")
    assert (done.status, [each["line"] for each in done.json["findings"]]) == (1, [3])


def test_a_fix_that_never_settles_costs_only_its_own_file(tmp_path, script):
    script.faults = [Fault("again", {"": "(again)"}), Fault("bad", {"": "good"})]
    save(tmp_path, {"a.py": "again\n", "b.py": "bad\n"})
    done = run(tmp_path, "--write")
    assert done.status == 2
    assert "a.py: was left as it is: its fixes keep asking for further fixes" in done.err
    assert [(tmp_path / name).read_text() for name in ("a.py", "b.py")] == ["again\n", "good\n"]


@pytest.mark.parametrize(
    ("code", "status", "advice"),
    [
        ("(", 1, "syntax error"),
        ("break", 1, "'break' outside loop"),
        ("refuse", 1, "the line is too odd"),
        ("crash", 2, "mend it"),
    ],
)
def test_a_fix_that_cannot_be_made_becomes_advice(tmp_path, script, code, status, advice):
    script.faults = [Fault("odd", {"": code}), Fault("bad", {"": "good"})]
    save(tmp_path, {"a.py": "bad\nodd\nbad\n"})
    done = run(tmp_path, "--write", "--format", "json")
    (left,) = done.json["findings"]
    assert (done.status, left["fix"]) == (status, None)
    assert advice in left["advice"]
    assert (tmp_path / "a.py").read_text() == "good\nodd\ngood\n"


def test_a_fragment_that_never_compiled_is_fixed_all_the_same(tmp_path, script):
    script.faults = [Fault("bad", {"": "good"})]
    run(save(tmp_path, {"a.py": "return bad\n"}), "--write")
    assert (tmp_path / "a.py").read_text() == "return good\n"


def test_a_fix_that_needs_a_file_not_named_is_reported_and_not_begun(tmp_path, script):
    script.faults = [ACROSS]
    save(tmp_path, {"a.py": "bad\n", "b.py": "old\n"})
    done = run(tmp_path, "a.py", "--write")
    assert done.status == 1
    assert "this fix also edits b.py" in done.out
    assert (tmp_path / "a.py").read_text() == "bad\n"
    assert run(tmp_path, "a.py", "b.py", "--write").status == 0
    assert [(tmp_path / name).read_text() for name in ("a.py", "b.py")] == ["good\n", "new\n"]


def test_a_finding_is_kept_if_it_or_a_note_lies_in_a_named_file(tmp_path, script):
    script.faults = [ACROSS]
    save(tmp_path, {"a.py": "bad\n", "b.py": "import a\nold\n", "c.py": "import a\n"})
    assert found(tmp_path, "b.py") == found(tmp_path) == ["a.py"]
    assert found(tmp_path, "c.py") == []


def test_entries_that_disagree_on_a_fix_get_none(tmp_path, script):
    script.faults = [Fault("bad", {"": "{entry}"})]
    save(tmp_path, {"a.py": "bad\n", "b.py": "import a\n"})
    (finding,) = run(tmp_path, "--format", "json").json["findings"]
    reason = "There is no automatic fix: the programs that use this code would need different ones."
    assert (finding["fix"], finding["advice"]) == (None, f"mend it. {reason}")


@pytest.mark.parametrize(
    ("config", "flags", "text"),
    [
        ("", [], "bad\n"),
        ("", ["--unsafe-fixes"], "good\n"),
        ("unsafe-fixes = true", [], "good\n"),
        ("unsafe-fixes = true", ["--no-unsafe-fixes"], "bad\n"),
    ],
)
def test_unsafe_fixes_are_taken_only_on_request(tmp_path, script, config, flags, text):
    script.faults = [Fault("bad", {"": "good"}, safety=Safety.UNSAFE)]
    save(tmp_path, {"a.py": "bad\n", "pyproject.toml": f"[tool.autodiff-fix]\n{config}"})
    done = run(tmp_path, "--write", *flags)
    assert (tmp_path / "a.py").read_text() == text
    assert ("need --unsafe-fixes" in done.out) == (text == "bad\n")


def test_write_with_verify_takes_matches_of_every_round_and_asks_once(
    tmp_path, script, monkeypatch
):
    asked = []

    def verify_report(report, accept, flags):
        def judged(finding):
            asked.append(finding.rule)
            verdict = Verdict.MISMATCH if finding.rule == "tape-scope" else Verdict.MATCH
            check = Verification(verdict, "snippet", "forgiving", "cpu", float("nan"))
            return replace(finding, verification=check)

        return replace(report, findings=[judged(f) if accept(f) else f for f in report.findings])

    monkeypatch.setattr(verifying, "verify_report", verify_report)
    script.faults = [
        Fault("one", {"": "0\ntwo"}),
        Fault("two", {"": "three"}, rule="cut-graph"),
        Fault("bad", {"": "worse"}, rule="tape-scope"),
    ]
    save(tmp_path, {"a.py": "one\nbad\n"})
    done = run(tmp_path, "--write", "--verify", "--format", "json")
    assert (tmp_path / "a.py").read_text() == "0\nthree\nbad\n"
    assert asked == ["tape-reuse", "tape-scope", "cut-graph"]
    (left,) = done.json["findings"]
    assert (done.status, left["verification"]["verdict"]) == (1, "mismatch")
    assert b"NaN" not in done.stdout
    assert "held back by --verify" in run(tmp_path, "--write", "--verify").out


def test_thousands_of_findings_in_one_file_are_all_fixed(tmp_path, script):
    script.faults = [Fault("bad", {"": "good"})]
    text = "".join(f"def f{n}():\n    bad\n    pass\n" for n in range(2000))
    save(tmp_path, {"a.py": text})
    git_apply(tmp_path, run(tmp_path, "--diff", "--statistics").stdout)
    assert (tmp_path / "a.py").read_text() == text.replace("bad", "good")


def test_fixes_that_bind_one_name_take_turns(tmp_path):
    path = save(tmp_path, {"a.py": "x = 1\ny = 2\n"}) / "a.py"

    def line(number):
        return Span(path, number, 1, number, 6)

    def making(change):
        return Finding("rule", span_of(change), "", "", fix=Fix("", Safety.SAFE, (change,)))

    def inserting(code, number):
        return making(Insert(Side.BEFORE, line(number), code))

    def waiting(*findings):
        return len(compatible(rendered(findings, Project(tmp_path), print))[1])

    assert waiting(inserting("layer = Dense(4)", 1), inserting("layer = Dense(8)", 2)) == 1
    assert waiting(inserting("layer = Dense(4)", 1), inserting("other = Dense(8)", 2)) == 0
    assert waiting(inserting("h = h.detach()", 1), inserting("h = h.detach()", 2)) == 0
    layer = inserting("layer = Dense(4)", 1)
    assert waiting(layer, inserting("def layer():\n    pass", 2)) == 1
    assert waiting(layer, making(Replace(line(2), "y, layer = pair"))) == 1
    assert waiting(layer, making(Surround(Span(path, 2, 5, 2, 6), "layer = ", ""))) == 1
    assert waiting(layer, making(Enclose(line(2), "with Tape() as layer:"))) == 1
    assert waiting(inserting("y = 3", 1), making(Replace(line(2), "y = 4"))) == 0
