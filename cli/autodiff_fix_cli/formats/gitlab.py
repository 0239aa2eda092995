"""`--format gitlab`: a Code Quality report."""

from __future__ import annotations

from pathlib import Path

from autodiff_fix.pipeline import Report
from autodiff_fix_cli.formats.file_lines import file_lines
from autodiff_fix_cli.formats.fingerprints import fingerprints
from autodiff_fix_cli.formats.json_text import as_json
from autodiff_fix_cli.formats.sentences import headline
from autodiff_fix_cli.terminal.console import shown_path


def render(report: Report, cwd: Path) -> str:
    entries = []
    for finding, fingerprint in zip(report.findings, fingerprints(report, cwd), strict=True):
        source = report.sources[finding.at.path]
        lines = file_lines(source, finding.at)
        entries.append(
            {
                "description": f"{finding.rule}: {headline(finding, source)}",
                "check_name": finding.rule,
                "fingerprint": fingerprint,
                "severity": "major",
                "location": {
                    "path": shown_path(source.path, cwd),
                    "lines": {"begin": lines[0], "end": lines[-1]},
                },
            }
        )
    return as_json(entries)
