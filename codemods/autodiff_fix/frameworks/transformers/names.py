"""The names of Transformers' `Trainer`."""

from __future__ import annotations

from autodiff_fix.index.vocabulary import Trigger, Vocabulary

LOSS_METHOD = "compute_loss"
VOCABULARY = Vocabulary(
    triggers=(Trigger(LOSS_METHOD, beside=("transformers",), is_defined=True, is_local=True),)
)
