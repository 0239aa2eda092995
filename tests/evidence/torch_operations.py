"""Random loops around one call of the measured table: it is shared by two passes, or written to.

The calls are the table's samples. What they do is left to PyTorch, and never read from the table.
"""

import random
import warnings
from dataclasses import dataclass
from functools import cache

import torch
from operation_table import on_torch, torch_samples
from operation_table.rows import Sample

from evidence.torch_steps import KEEP_SAVED_TENSORS, indented

WRITES = ("{0} *= 0.5", "{0}.mul_(0.5)", "{0}[...] = 0.5", "{0}[None].add_(0.1)", "{0}.fill_(0.5)")


@dataclass(frozen=True)
class Program:
    set_up: list[str]
    body: list[str]
    parameters: str

    def text(self, reference: bool = False) -> str:
        """In the reference no graph is freed, and what is saved is a copy."""
        body = [
            line.replace(".backward()", ".backward(retain_graph=True)") if reference else line
            for line in self.body
        ]
        lines = [
            "torch.manual_seed(0)",
            *self.set_up,
            f"opt = torch.optim.SGD([{self.parameters}], lr=0.01)",
            "for _ in range(2):",
            *indented(["opt.zero_grad()", *body]),
            f"RESULT = [n for p in [{self.parameters}] for n in p.flatten().tolist()]",
        ]
        if reference:
            lines = [f"with {KEEP_SAVED_TENSORS}:", *indented(lines)]
        return "\n".join([torch_samples.IMPORTS, *lines, ""])

    def references(self):
        yield self.text(reference=True)


@cache
def _calls() -> list[Sample]:
    """Shuffled, so that as many seeds as there are calls draw each once."""
    # No repair could make these run: one has no derivative, and the other's cannot be added to.
    calls = [e for e in torch_samples.samples() if "2.0 %" not in e.code and "sgn" not in e.name]
    random.Random(0).shuffle(calls)
    return calls


def draw(seed: int) -> Program:
    rng = random.Random(seed)
    sample = _calls()[seed % len(_calls())]
    with warnings.catch_warnings(action="ignore"):
        while (result := on_torch.result_of(sample)) is None:
            sample = rng.choice(_calls())
    names = list(sample.positions(torch_samples.FLOATS.keys() | torch_samples.INTEGERS.keys()))
    floats = [name for name in names if name in torch_samples.FLOATS]
    trained = [name for name in floats if rng.random() < 0.6] or floats[:1]
    set_up = ["bias = nn.Parameter(torch.ones(1))"]
    set_up += ["standard = torch.distributions.Normal(0.0, 1.0)"] * ("standard" in sample.code)
    set_up += [f"layer = {sample.layer}"] * bool(sample.layer)
    body = []
    for name in names:
        code = torch_samples.INTEGERS.get(name)
        code = code or f"torch.rand({torch_samples.FLOATS[name]}) / 2 + 0.25"
        if name in trained:
            set_up.append(f"weight_{name} = nn.Parameter({code})")
        body.append(f"{name} = {f'weight_{name}.clone()' if name in trained else code}")
    body.append(f"out = {sample.code}" if torch.is_tensor(result) else f"out = ({sample.code})[0]")
    is_float = (result if torch.is_tensor(result) else result[0]).is_floating_point()
    if rng.random() < 0.5 or not (floats or is_float):
        flag = "retain_graph=True" * (rng.random() < 0.5)
        body.append(f"(out.sum() * bias).abs().sum().backward({flag})")
        body.append("(out.sum() + bias).abs().sum().backward()")
    else:
        written = rng.choice(floats + ["out"] * is_float)
        body.append(rng.choice(WRITES).format(written))
        body.append(f"(out.sum() + {rng.choice(floats or ['out'])}.sum() * bias).abs().backward()")
    parameters = ["bias", *(f"weight_{name}" for name in trained)]
    parameters += ["*layer.parameters()"] * bool(sample.layer)
    return Program(set_up, [*body, "opt.step()"], ", ".join(parameters))
