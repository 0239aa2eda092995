"""An enumeration for hot loops. In Python 3.11, a member of `Enum` is slow to reach and hash."""

from __future__ import annotations

from enum import auto
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from enum import Enum as Symbol
else:

    class Symbol:
        def __init__(self, name: str) -> None:
            self.name = name

        def __init_subclass__(cls) -> None:
            for name, value in list(vars(cls).items()):
                if isinstance(value, auto):
                    setattr(cls, name, cls(name))

        def __repr__(self) -> str:
            return f"{type(self).__name__}.{self.name}"


__all__ = ["Symbol"]
