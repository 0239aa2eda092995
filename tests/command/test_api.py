import subprocess
import sys

import pytest

import autodiff_fix
from command_line import GAN, GAN_FIXED, notebook, save


def test_check_code():
    (finding,) = autodiff_fix.check_code(GAN).findings
    assert (finding.rule, finding.line, finding.fix.safety) == ("second-backward", 11, "safe")
    assert autodiff_fix.check_code(GAN, ignore=["second-backward"]).findings == ()


@pytest.mark.parametrize(
    "form",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: f"# coding: latin-1\n# é\n{text}",
        lambda text: notebook(text).decode(),
    ],
    ids=["plain", "windows", "cookie", "notebook"],
)
def test_fix_code_keeps_the_form_of_its_text(form):
    result = autodiff_fix.fix_code(form(GAN))
    assert (result.code, len(result.fixed), result.findings) == (form(GAN_FIXED), 1, ())


@pytest.mark.parametrize(("code", "message"), [("def (", "line 1, column 5"), ("\ud800", "utf-8")])
def test_bad_code_is_an_error_in_the_result(code, message):
    result = autodiff_fix.fix_code(code)
    assert result.code == code
    assert message in result.errors[0].message


def test_check_paths_and_fix_paths(tmp_path):
    script = save(tmp_path, {"a.py": GAN}) / "a.py"
    assert [finding.path for finding in autodiff_fix.check_paths(str(tmp_path)).findings] == [
        script
    ]
    assert script.read_text() == GAN
    assert autodiff_fix.fix_paths([tmp_path]).changed == (script,)
    assert script.read_text() == GAN_FIXED


@pytest.mark.parametrize(
    "choices", [{"select": ["nothing"]}, {"select": "tape-reuse"}, {"keras_version": 1}]
)
def test_a_wrong_choice_raises(choices):
    with pytest.raises(autodiff_fix.UsageError):
        autodiff_fix.check_code("", **choices)


def test_importing_the_package_loads_nothing_and_every_public_name_exists():
    code = "import sys, autodiff_fix; print([m for m in sys.modules if 'autodiff_fix.' in m])"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"[]"
    assert [
        getattr(autodiff_fix, name).__name__ for name in autodiff_fix.__all__
    ] == autodiff_fix.__all__
