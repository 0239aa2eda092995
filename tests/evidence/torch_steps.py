"""Random PyTorch training loops, each with the programs that say what it means.

The references come from the way a loop was drawn, never from the analysis. In all of them no graph
is freed or overwritten, carried state is cut at the end of a round, and a value made before the
loop is a label. They differ in the leaks that they keep, since a repair may or may not close one.
"""

import itertools
import random
from dataclasses import dataclass, field, replace

NETWORKS = (
    "nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))",
    "nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))",
    "nn.Linear(3, 3)",
)
KEEP_SAVED_TENSORS = (
    "torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t)"
)


@dataclass(frozen=True)
class Value:
    text: str
    reaches: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Pass:
    loss: Value
    formula: str
    meant_for: str
    retains: bool


@dataclass(frozen=True)
class Call:
    network: str
    method: str


Leaks = set[tuple[Pass, str]]


@dataclass
class Loop:
    rng: random.Random
    networks: list[str] = field(default_factory=list)
    set_up: list[str] = field(default_factory=list)
    body: list[str | Pass | Call] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    label: str | None = None
    carried: str | None = None
    in_function: bool = False

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def use(self) -> Value:
        value = self.rng.choice(self.values or [Value("x")])
        if value.reaches and self.chance(0.25):
            return Value(f"{value.text}.detach()")
        return value

    def through(self, network: str) -> Value:
        value = self.use() if self.chance(0.8) else Value("x")
        form = self.rng.choice(("{}", "{}", "{}", "{} + y", "torch.tanh({})"))
        return Value(f"{network}({form.format(value.text)})", value.reaches | {network})

    def term(self, network: str) -> Value:
        made = [value for value in self.values if network in value.reaches]
        if made and self.chance(0.6):
            value = self.rng.choice(made)
            if self.chance(0.5):
                judge = self.rng.choice(self.networks)
                value = Value(f"{judge}({value.text})", value.reaches | {judge})
        else:
            value = self.through(network)
        if self.chance(0.3):
            target = self.use()
            return Value(f"F.mse_loss({value.text}, {target.text})", value.reaches | target.reaches)
        form = self.rng.choice(("{}.pow(2).mean()", "F.mse_loss({}, y)", "{}.mean()"))
        return Value(form.format(value.text), value.reaches)

    def draw_values(self) -> None:
        if self.chance(0.15):
            self.label = "target"
            self.set_up.append(f"target = {self.rng.choice(self.networks)}(y)")
        if self.chance(0.2):
            self.carried, network = "state", self.rng.choice(self.networks)
            self.set_up.append("state = torch.zeros(4, 3)")
            self.body.append(f"state = torch.tanh({network}(x + state))")
            self.values.append(Value("state", frozenset({network})))
        for name in ("u", "v")[: self.rng.randint(0 if self.carried else 1, 2)]:
            value = self.through(self.rng.choice(self.networks))
            self.body.append(f"{name} = {value.text}")
            self.values.append(replace(value, text=name))

    def draw_passes(self) -> list[Pass]:
        passes = []
        count = self.rng.choice((1, 2, 2, 2, 3))
        owners = self.rng.sample(self.networks * (2 if self.chance(0.3) else 1), k=min(count, 2))
        owners += self.rng.choices(self.networks, k=count - len(owners))
        for number, owner in enumerate(owners, 1):
            terms = [self.term(owner) for _ in range(self.rng.choice((1, 1, 1, 2)))]
            if self.label and (number == 1 or self.chance(0.3)):
                terms.append(Value(f"F.mse_loss({owner}(x), target)"))
            loss = Value(f"loss{number}", frozenset().union(*(term.reaches for term in terms)))
            formula = " + ".join(term.text for term in terms)
            passes.append(Pass(loss, formula, owner, self.chance(0.25)))
        return passes

    def schedule(self, passes: list[Pass]) -> None:
        owners = list(dict.fromkeys(each.meant_for for each in passes))
        upstream = sorted({name for each in passes for name in each.loss.reaches} - set(owners))
        helpers = [name for name in upstream if self.chance(0.5)]
        zeroing = self.rng.choice(("before pass", "before pass", "first", "after step"))
        losses_first, steps_last = self.chance(0.3), self.chance(0.3)
        if zeroing == "first":
            self.body[:0] = [Call(name, "zero_grad") for name in owners]
        self.body[:0] = [Call(name, "zero_grad") for name in helpers]
        if losses_first:
            self.body += [f"{each.loss.text} = {each.formula}" for each in passes]

        def step(name: str) -> list[Call]:
            return [Call(name, "step")] + [Call(name, "zero_grad")] * (zeroing == "after step")

        for index, each in enumerate(passes):
            same = [at for at, other in enumerate(passes) if other.meant_for == each.meant_for]
            if zeroing == "before pass" and index == same[0]:
                self.body.append(Call(each.meant_for, "zero_grad"))
            if not losses_first:
                self.body.append(f"{each.loss.text} = {each.formula}")
            self.body.append(each)
            if not steps_last and index == same[-1]:
                self.body += step(each.meant_for)
        for name in owners if steps_last else ():
            self.body += step(name)
        self.body += [Call(name, "step") for name in helpers]
        if self.chance(0.1):
            self.set_up.append("total = 0")
            self.body.append(f"total += loss1{self.rng.choice(('', '.item()'))}")

    def leaks(self) -> list[tuple[Pass, str]]:
        """Each pass with a network that it reaches, but that a plain reading says it leaves be."""
        passes = [line for line in self.body if isinstance(line, Pass)]
        return [
            (each, name)
            for each in passes
            for name in sorted(each.loss.reaches - {each.meant_for})
            if Call(name, "step") not in self.body[self.body.index(each) :]
            or any(is_adversary(other, each, name) for other in passes)
        ]

    def text(self, closed: Leaks | None = None, at_values: bool = False) -> str:
        """The loop as it was drawn, or its reference with the given leaks closed.

        A leak is closed for the whole network, or only where it runs through a named value.
        """
        body = [part for line in self.body for part in self.lines(line, closed, at_values)]
        lines = list(self.set_up)
        if closed is not None:
            lines.append("running = []")
            lines += [f"{self.label} = {self.label}.detach()"] * bool(self.label)
            body += [f"{self.carried} = {self.carried}.detach()"] * bool(self.carried)
        parameters = ", ".join(f"*{name}.parameters()" for name in self.networks)
        lines += ["for _ in range(3):", *indented(body)]
        numbers = f"[n for p in ({parameters}) for n in p.flatten().tolist()]"
        if self.in_function:
            lines = ["def train():", *indented([*lines, f"return {numbers}"]), "RESULT = train()"]
        else:
            lines.append(f"RESULT = {numbers}")
        if closed is not None:
            lines = [f"with {KEEP_SAVED_TENSORS}:", *indented(lines)]
        imports = ["import torch", "import torch.nn.functional as F", "from torch import nn"]
        return "\n".join([*imports, *lines, ""])

    def lines(self, line: str | Pass | Call, closed: Leaks | None, at_values: bool) -> list[str]:
        if isinstance(line, Call):
            return [f"opt_{line.network[-1]}.{line.method}()"]
        if isinstance(line, str):
            return [line, *self.barriers(line, closed)] if at_values else [line]
        loss = line.loss.text
        if closed is None:
            return [f"{loss}.backward({'retain_graph=True' * line.retains})"]
        trained = [name for name in self.networks if at_values or (line, name) not in closed]
        inputs = ", ".join(f"*{name}.parameters()" for name in trained)
        return [
            f"running.append({loss!r})",
            f"{loss}.backward(retain_graph=True, inputs=[{inputs}])",
        ]

    def barriers(self, line: str, closed: Leaks):
        for value in self.values:
            if line.startswith(f"{value.text} = "):
                stopped = sorted(
                    each.loss.text
                    for each, _ in closed
                    if all((each, name) in closed for name in value.reaches)
                )
                yield f"{value.text}.register_hook(lambda g: g * (running[-1] not in {stopped}))"

    def references(self):
        leaks = self.leaks()
        for size in range(len(leaks) + 1):
            for closed in itertools.combinations(leaks, size):
                yield self.text(set(closed))
                if closed:
                    yield self.text(set(closed), at_values=True)


def is_adversary(other: Pass, judge: Pass, network: str) -> bool:
    """Whether `other` trains `network` through what `judge` trains, as a generator's loss does."""
    return other.meant_for != judge.meant_for and {network, judge.meant_for} <= other.loss.reaches


def indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def draw(seed: int) -> Loop:
    loop = Loop(random.Random(seed))
    loop.in_function = loop.chance(0.3)
    loop.networks = ["net_a", "net_b", "net_c"][: loop.rng.choice((2, 2, 3))]
    loop.set_up += ["torch.manual_seed(0)", "x, y = torch.randn(4, 3), torch.randn(4, 3)"]
    for name in loop.networks:
        loop.set_up.append(f"{name} = {loop.rng.choice(NETWORKS)}")
        loop.set_up.append(f"opt_{name[-1]} = torch.optim.SGD({name}.parameters(), lr=0.1)")
    loop.draw_values()
    loop.schedule(loop.draw_passes())
    return loop
