"""The byte filter: which files are worth parsing."""

from __future__ import annotations

from pathlib import Path

from autodiff_fix.analysis.imports import imports_of
from autodiff_fix.analysis.relevance import relevance_of
from autodiff_fix.sources.project import Project


def worth_analysing(path: Path, data: bytes, project: Project) -> bool:
    """Whether the file uses autodiff, or names a function of the project that does."""
    screened = imports_of(project).is_in_library(path)
    return bool(relevance_of(project).outline(path, data, screened=screened).lines)
