"""JSON that is safe to print in the log of a CI job."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any


def as_json(document: object, default: Callable[[Any], object] | None = None) -> str:
    text = json.dumps(document, indent=2, default=default)
    # These occur only inside strings, and a CI runner that read them in its log would obey.
    return text.replace("##[", "##\\u005b").replace("##vso[", "##vso\\u005b") + "\n"
