import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autodiff_fix.sources.discovery import project_root, walk
from autodiff_fix.sources.project import Project
from command_line import GAN, found, notebook, run, save


def test_gitignore_is_respected_at_every_level_unless_a_path_is_named(tmp_path):
    faulty = [
        "a.py",
        "gen_a.py",
        "build/a.py",
        "mine.py",
        "sub/a.py",
        "sub/gen_b.py",
        "sub/gen_c.py",
    ]
    save(tmp_path, dict.fromkeys(faulty, GAN))
    save(
        tmp_path,
        {
            ".git/info/exclude": "mine.py\n",
            ".gitignore": "\ufeffgen_*\r\nbuild/\r\n/sub/a.py\r\nbad\\\r\n[z-a]\r\n",
            "sub/.gitignore": "!gen_c.py\n",
        },
    )
    assert found(tmp_path) == ["a.py", "sub/gen_c.py"]
    assert found(tmp_path / "sub") == ["gen_c.py"]
    assert found(tmp_path, "build", "gen_a.py") == ["build/a.py", "gen_a.py"]


GLOBS = [
    *("*", "*/", "**", "/*", "*.py", "x.py", "[xy].py", "a", "a/", "b", "/a"),
    *("a/*", "a/*/", "a/**", "a/**/", "**/b", "a/b", "a/b/", "a/**/x.py"),
]
IGNORE_FILES = st.lists(st.sampled_from(GLOBS + [f"!{glob}" for glob in GLOBS]), max_size=4)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    subprocess.run(["git", "init", "-q", root], check=True)
    folders = ["", "a/", "b/", "a/a/", "a/b/", "a/b/a/"]
    return save(root, {f"{folder}{name}.py": "" for folder in folders for name in "xy"})


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(outer=IGNORE_FILES, inner=IGNORE_FILES)
def test_the_walk_ignores_exactly_what_git_does(repository, outer, inner):
    save(repository, {".gitignore": "\n".join(outer), "a/.gitignore": "\n".join(inner)})
    listing = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore", "*.py"]
    by_git = subprocess.check_output(listing, cwd=repository, text=True).split()
    walked = {path for _, files in walk(repository) for path in files}
    assert walked == {repository / name for name in by_git}


def test_environments_and_checkpoints_are_skipped(tmp_path):
    skipped = ["any/lib/a.py", "conda/a.py", "x/site-packages/a.py", "._a.py", "a.txt"]
    save(tmp_path, dict.fromkeys([*skipped, "env/cartpole.py"], GAN))
    save(tmp_path, dict.fromkeys(["a.ipynb", ".ipynb_checkpoints/a.ipynb"], notebook(GAN)))
    save(tmp_path, {"any/pyvenv.cfg": "", "conda/conda-meta/history": ""})
    assert found(tmp_path) == ["a.ipynb", "env/cartpole.py"]


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_links_that_loop_or_dangle_do_no_harm_and_a_file_counts_once(tmp_path):
    save(tmp_path, {"sub/a.py": GAN})
    for name, target in {"up": "..", "self.py": "self.py", "gone.py": "x", "b.py": "a.py"}.items():
        (tmp_path / "sub" / name).symlink_to(target)
    done = run(tmp_path, ".", "sub", "sub/a.py", "sub/../sub/b.py", "--format", "json")
    assert ([each["path"] for each in done.json["findings"]], done.status) == (["sub/a.py"], 1)


def test_a_missing_path_is_an_error_and_the_rest_is_checked(tmp_path):
    done = run(save(tmp_path, {"script": GAN}), "gone.py", "script", "--format", "json")
    assert (done.status, len(done.json["findings"])) == (2, 1)
    assert done.json["errors"] == [{"path": "gone.py", "message": "does not exist"}]


def test_an_empty_directory_says_so(tmp_path):
    assert run(tmp_path).out == "No Python files or notebooks to check.\n"


def test_the_root_is_the_nearest_project_or_above_the_top_package(tmp_path):
    names = ["p/pyproject.toml", "p/x/a.py", "q/top/__init__.py", "q/top/in/__init__.py", "r/a.py"]
    save(tmp_path, dict.fromkeys(names, ""))
    roots = [project_root(tmp_path / folder).name for folder in ("p/x", "q/top/in", "r")]
    assert roots == ["p", "q", "r"]


def test_the_neighbours_of_a_named_file_belong_to_the_project_though_ignored(tmp_path):
    save(tmp_path, {".gitignore": "scratch\nold\n", "a.py": "", "old/a.py": ""})
    save(tmp_path, {"scratch/model.py": "", "scratch/caller.py": ""})
    files = Project(tmp_path, named=[tmp_path / "scratch/model.py"]).files()
    assert [path.name for path in files] == ["a.py", "caller.py", "model.py"]
