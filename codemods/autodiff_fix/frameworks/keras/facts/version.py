"""Keras 2 or 3: by the imports, then the project's pins, then the setting."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from autodiff_fix.execution.facts import Facts, derived
from autodiff_fix.index.project_index import ProjectIndex

# Apart, since a pattern that starts with plain text is far quicker to search for.
_KERAS_2_IMPORTS = (
    re.compile(r"import\s+tf_keras"),
    re.compile(r"from\s+tf_keras"),
    re.compile(r"TF_USE_LEGACY_KERAS"),
    re.compile(r"optimizers\.legacy"),
    re.compile(r"tensorflow\.python\.keras"),
)
_PIN = re.compile(
    rb"""(?im)(?:^|["'\s])(tensorflow(?:[-_](?:cpu|gpu|macos))?|keras)(?:\[[\w,-]*\])?"""
    rb"""(?:\s*>=?\s*[\d.]+\s*,)?\s*(==|~=|<=|<|>=|=)\s*["']?(\d+)(?:\.(\d+))?"""
)
_PIN_FILES = ("pyproject.toml", "requirements.txt", "setup.py", "setup.cfg", "environment.yml")
_FIRST_WITH_KERAS_3 = {b"keras": (3, 0), b"tensorflow": (2, 16)}


@derived
def keras_version(facts: Facts) -> int:
    files = facts.files
    if any(pattern.search(file.source.text) for file in files for pattern in _KERAS_2_IMPORTS):
        return 2
    for package, operator, version in _pins(facts.index, files[0].path):
        first = _FIRST_WITH_KERAS_3.get(package, _FIRST_WITH_KERAS_3[b"tensorflow"])
        if operator == b"<":
            if version <= first:
                return 2
        elif version >= first and operator != b"<=":
            return 3
        elif version < first and operator != b">=":
            return 2
    return facts.settings.keras_version or 3


def is_pinned_to_tensorflow_1(project: ProjectIndex, file: Path) -> bool:
    for package, operator, version in _pins(project, file):
        if package != b"keras":
            return version <= (2, 0) if operator == b"<" else version < (2, 0) and operator != b">="
    return False


def _pins(project: ProjectIndex, file: Path) -> Iterator[tuple[bytes, bytes, tuple[int, int]]]:
    """Each with its package, operator and version, the nearest to the file first."""
    directories = [each for each in file.parents if each.is_relative_to(project.root)]
    for path in (directory / name for directory in directories for name in _PIN_FILES):
        text = re.sub(rb"#.*", b"", project.data(path) or b"")
        for package, operator, major, minor in _PIN.findall(text):
            yield package.lower(), operator, (int(major), int(minor or 0))
