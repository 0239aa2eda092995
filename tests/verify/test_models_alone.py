"""Models and losses that no program trains."""

from dataclasses import replace
from unittest import mock

import pytest

from autodiff_fix.findings import Reference
from autodiff_fix.verify.snippets import checking
from verify.pairs import Pair

RESIDUAL = Pair(
    "inplace-op",
    """
    from torch import nn
    class Block(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.inner = nn.Linear(width, width)
        def forward(self, x):
            out = self.inner(x).tanh()
            out += x
            return out
    """,
    {"out += x": "out = out + x"},
)
INPUT = Pair(
    "inplace-op",
    RESIDUAL.text.replace("out += x", "x *= 2"),
    {"self.inner(x)": "self.inner(x.clone())"},
    noted=("x *= 2",),
)
LISTED = Pair(
    "untracked-parameter",
    """
    from torch import nn
    class Stack(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.blocks = [nn.Linear(width, width), nn.Linear(width, width)]
        def forward(self, x):
            return self.blocks[1](self.blocks[0](x).tanh())
    """,
    {"= [nn": "= nn.ModuleList([nn", "width)]": "width)])"},
    Reference.TRACKED,
)
LOSS = Pair(
    "inplace-op",
    """
    import torch
    def overlap_loss(scores, target):
        shares = torch.sigmoid(scores)
        shares *= target
        return 1 - shares.mean()
    """,
    {"shares *= target": "shares = shares * target"},
)
BARE = Pair(
    "untracked-parameter",
    """
    import tensorflow as tf
    class Scale(tf.keras.layers.Layer):
        def __init__(self, units):
            super().__init__()
            self.scale = tf.Variable(tf.ones(units))
        def call(self, x):
            return x * self.scale
    """,
    {"tf.Variable(tf.ones(units))": "self.add_weight((units,), 'ones')"},
    Reference.TRACKED,
)
WRONG = {
    "a residual": (RESIDUAL, {"out += x": "out = out.detach() * 0.5 + out * 0.5 + x"}),
    "a write that the caller sees": (INPUT, {"x *= 2": "x = x * 2"}),
    "a plain list": (LISTED, {"width)]": "width)]; self.first = self.blocks[0]"}),
    "a loss": (LOSS, {"shares *= target": "shares.data *= target"}),
    "a bare variable": (BARE, {"tf.Variable(tf.ones(units))": "self.add_weight((), 'ones')"}),
}


@pytest.mark.parametrize(("pair", "wrong"), WRONG.values(), ids=WRONG)
def test_only_the_right_repair_matches(runner, tmp_path, pair, wrong):
    right = pair.as_snippet(runner, tmp_path / "right")
    assert (right.verdict, right.fault_shown, right.steps) == ("match", True, 3), right.reason
    assert "trained alone" in right.reason
    other = replace(pair, repair=wrong).as_snippet(runner, tmp_path / "wrong")
    assert other.verdict == "mismatch", other.reason


def test_a_write_that_the_defaults_leave_out_is_not_judged_without_a_pass(runner, tmp_path):
    pair = Pair(
        "inplace-op",
        """
        from torch import nn
        class Unit(nn.Module):
            def __init__(self, width, skip=False, activation=nn.ReLU, norm=nn.BatchNorm2d):
                super().__init__()
                self.has_shortcut = skip and width > 1
                self.conv = nn.Conv2d(width, width, 1)
                self.bn1, self.act1 = norm(width), activation(inplace=True)
            def forward(self, x):
                shortcut = x
                x = self.conv(x)
                x = self.bn1(x)
                x = self.act1(x)
                if self.has_shortcut:
                    x += shortcut
                return x
        """,
        {"self.act1(x)": "self.act1(x).clone()"},
        noted=("x += shortcut",),
    )
    with mock.patch.object(checking, "isolate", wraps=checking.isolate) as isolate:
        result = pair.as_snippet(runner, tmp_path)
    assert (result.verdict, isolate.called) == ("inconclusive", False), result.reason
