"""The choices that change what the rules find and how they repair it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

TapeStrategy = Literal["auto", "split", "persistent"]


@dataclass(frozen=True)
class Settings:
    tape_strategy: TapeStrategy = "auto"
    keras_version: int | None = None
