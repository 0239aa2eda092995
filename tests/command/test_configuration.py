import pytest

from command_line import GAN, TAPE, found, notebook, run, save

TWO_LOSSES = """\
import tensorflow as tf

with tf.GradientTape() as tape:
    gen_loss = tf.reduce_sum(gen(x))
    disc_loss = tf.reduce_sum(disc(x))
gen_grads = tape.gradient(gen_loss, gen.trainable_variables)
disc_grads = tape.gradient(disc_loss, disc.trainable_variables)
"""


def configured(folder, table):
    files = {"gan.py": GAN, "old/tape.py": TAPE, "old/gan.py": GAN}
    return save(folder, {**files, "pyproject.toml": f"[tool.autodiff-fix]\n{table}\n"})


@pytest.mark.parametrize(
    ("table", "flags", "paths"),
    [
        ('select = ["tape-reuse"]', [], ["old/tape.py"]),
        ('ignore = ["second-backward"]', [], ["old/tape.py"]),
        ('ignore = ["tape-reuse"]', ["--select", "tape-reuse"], ["old/tape.py"]),
        ('ignore = ["tape-reuse"]', ["--ignore", "second-backward"], []),
        ('exclude = ["old"]', [], ["gan.py"]),
        ('exclude = ["gan.py"]', [], ["old/tape.py"]),
        ('exclude = ["./gan.py", "**/t*.py"]', [], ["old/gan.py"]),
        ('per-file-ignores = { "old/*" = ["second-backward"] }', [], ["gan.py", "old/tape.py"]),
    ],
)
def test_keys_choose_rules_and_files(tmp_path, table, flags, paths):
    assert found(configured(tmp_path, table), *flags) == paths


def test_each_file_takes_the_nearest_table_above_it(tmp_path):
    configured(tmp_path, 'ignore = ["second-backward"]')
    save(tmp_path, {"old/pyproject.toml": "[tool.other]\nnot even = toml"})
    assert found(tmp_path / "old") == ["tape.py"]
    save(tmp_path, {"old/pyproject.toml": '\ufeff[tool.autodiff-fix]\r\nignore = ["tape-reuse"]'})
    assert found(tmp_path) == ["old/gan.py"]


def test_an_excluded_file_is_left_alone_even_when_a_hook_names_it(tmp_path):
    done = run(configured(tmp_path, 'exclude = ["old/"]'), "old/gan.py", "--write")
    assert (done.status, (tmp_path / "old/gan.py").read_text()) == (0, GAN)
    assert done.err.startswith("warning: old/gan.py: not checked: `exclude` in ")


def test_the_tape_strategy_comes_from_the_flag_and_then_from_the_table(tmp_path):
    table = '[tool.autodiff-fix]\ntape-strategy = "persistent"'
    save(tmp_path, {"a.py": TWO_LOSSES, "pyproject.toml": table})
    assert "persistent=True" in run(tmp_path, "--diff").out
    assert "as disc_tape" in run(tmp_path, "--diff", "--tape-strategy", "split").out


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("unsafe_fixes = true", "unknown key `unsafe_fixes`; did you mean `unsafe-fixes`?"),
        ('select = ["tape-resue"]', "did you mean `tape-reuse`?"),
        ('per-file-ignores = { "a.py" = ["cutgraph"] }', "did you mean `cut-graph`?"),
        ('tape-strategy = "persist"', "did you mean `persistent`?"),
        ('exclude = "old"', "`exclude` must be a list of strings"),
        ("per-file-ignores = []", "must be a table"),
        ('unsafe-fixes = "false"', "must be true or false"),
        ("keras-version = 4", "must be 2 or 3"),
        ("[tool.autodiff_fix]", "did you mean `tool.autodiff-fix`?"),
        ("select =\xa0[]", "no-break space"),
        ("select = [", "not valid TOML"),
    ],
)
def test_a_wrong_table_stops_the_run_and_says_what_is_right(tmp_path, table, message):
    done = run(configured(tmp_path, table), "--write")
    assert (done.status, (tmp_path / "gan.py").read_text()) == (2, GAN)
    assert "pyproject.toml: " in done.err
    assert message in done.err


SPREAD = GAN.replace(
    "bce(disc(torch.cat([real, fake])), labels)",
    "bce(<first>\n        disc(torch.cat([real, fake])),\n        labels,\n    )<last>",
).replace("disc_loss.backward()", "disc_loss.backward()<next>")


@pytest.mark.parametrize(
    ("slot", "comment", "is_hidden"),
    [
        ("first", "# autodiff-fix: ignore[second-backward]", True),
        ("last", "# noqa  #autodiff-fix:ignore[cut-graph, second-backward] on purpose", True),
        ("last", "# autodiff-fix: ignore", True),
        ("next", "# autodiff-fix: ignore-file", True),
        ("next", "# autodiff-fix: ignore-file[second-backward]", True),
        ("next", "# autodiff-fix: ignore-file[cut-graph]", False),
        ("next", "# autodiff-fix: ignore[second-backward]", False),
        ("last", "# autodiff-fix: ignore[cut-graph]", False),
        ("last", "# autodiff-fix: ignore[cut-graph", False),
        ("last", "; '# autodiff-fix: ignore'", False),
    ],
)
def test_a_comment_hides_findings_of_its_statement_or_file(tmp_path, slot, comment, is_hidden):
    slots = dict.fromkeys(["first", "last", "next"], "") | {slot: comment}
    save(tmp_path, {"a.py": SPREAD.replace("<", "{").replace(">", "}").format(**slots)})
    assert run(tmp_path).status == (0 if is_hidden else 1)


def test_a_misspelt_rule_in_a_comment_gets_the_nearest_name(tmp_path):
    save(tmp_path, {"a.py": GAN.replace("labels)\n", "labels)  # autodiff-fix: ignore[second]\n")})
    assert "warning: a.py:11: unknown rule `second`; " in run(tmp_path).err


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (" labels)\n", " labels)  # autodiff-fix: ignore[second-backward]\n"),
        (" labels)  # why\n", " labels)  # why  # autodiff-fix: ignore[second-backward]\n"),
        (
            " labels)  # autodiff-fix: ignore[cut-graph]\n",
            " labels)  # autodiff-fix: ignore[cut-graph, second-backward]\n",
        ),
        (" \\\n labels)\n", " \\\n labels)  # autodiff-fix: ignore[second-backward]\n"),
        (' """\n""")\n', ' """\n""")  # autodiff-fix: ignore[second-backward]\n'),
    ],
)
def test_add_ignores_hides_every_finding_and_changes_no_code(tmp_path, before, after):
    old, new = (GAN.replace(" labels)\n", text) for text in (before, after))
    save(tmp_path, {"a.py": old, "b.ipynb": notebook(old)})
    done = run(tmp_path, "--add-ignores")
    assert (done.status, done.out) == (0, "Hid 2 findings in 2 files.\n")
    assert (tmp_path / "a.py").read_text() == new
    assert (tmp_path / "b.ipynb").read_bytes() == notebook(new)
    assert run(tmp_path).status == 0
