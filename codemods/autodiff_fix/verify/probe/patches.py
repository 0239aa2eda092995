"""Changes to other modules that can be taken back, for an interpreter that serves many runs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

_ABSENT = object()


class Patches(ExitStack):
    def set(self, owner: Any, name: str, value: Any) -> None:
        previous = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        self.callback(_restore, owner, name, previous)

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        """Send calls to `around(original, *args, **kwargs)`. Some releases lack the name."""
        original = getattr(owner, name, None)
        if original is None:
            return

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs)

        self.set(owner, name, wrapper)


def _restore(owner: Any, name: str, previous: Any) -> None:
    if previous is _ABSENT:
        with suppress(AttributeError):
            delattr(owner, name)
    else:
        setattr(owner, name, previous)
