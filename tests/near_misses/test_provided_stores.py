"""Histories, totals and loops that a caller or a base class provides."""

import pytest

from command_line import run, save
from near_misses.pieces import IMPORTS
from near_misses.twins import rules_in, safeties

TRAIN = f"""{IMPORTS}
def train(model, loader, opt, losses, stats, key):
    for x in loader:
        opt.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        opt.step()
        STORE
"""
ONE_STEP = TRAIN.replace("for x in loader", "if True").replace("loader", "x")
STORES = [
    "losses.append(loss)",
    "losses.append((key, loss))",
    "stats['loss'].append(loss)",
    "stats[key].append(loss)",
    "stats.losses.append(loss)",
    "stats['loss'] += loss",
]


@pytest.mark.parametrize("code", [TRAIN, ONE_STEP], ids=["loop", "one step"])
@pytest.mark.parametrize("store", STORES)
def test_a_store_of_the_caller_keeps_graphs(code, store):
    assert safeties(code.replace("STORE", store)) == ["safe"]
    number = "loss.item()".join(store.rsplit("loss", 1))
    assert rules_in(code.replace("STORE", number)) == []


@pytest.mark.parametrize(
    "store",
    [
        "losses.append(loss); losses.pop(0)",
        "losses.append(loss); del losses[:-9]",
        "losses.append(loss); trim(losses)",
        "stats.losses.append(loss); stats.flush()",
        "stats.losses.append(loss); stats.losses = stats.losses[-9:]",
        "stats['loss'].append(loss); stats['loss'] = []",
        "stats.meter.append(loss)",
        "stats.append('loss', loss)",
        "stats['loss'] = loss",
        "x.losses.append(loss)",
        "losses.append(loss)\nclass Mean:\n    def append(self, value): self.last = float(value)",
        "losses.append(loss)\nrecent = collections.deque(maxlen=9)",
    ],
)
def test_it_may_be_no_list_that_grows(tmp_path, store):
    project = save(tmp_path, {"train.py": TRAIN.replace("STORE", store)})
    assert run(project, "--format", "json").json["findings"] == []


def test_the_caller_may_train_on_a_graph_that_is_not_spent():
    assert rules_in(TRAIN.replace("STORE", "losses.append(model(x).sin().mean())")) == []


BASE = f"""{IMPORTS}
class Trainer:
    def __init__(self, model):
        self.model = model
        self.opt = torch.optim.Adam(model.parameters())
    def fit(self, loader):
        for epoch in range(10):
            self.history = []
            for x in loader:
                self.step(x)
    def step(self, x):
        loss = self.score(x)
        self.opt.zero_grad()
        loss.backward()
        self.opt.step()
"""
SUBCLASS = """
import torch
from base import Trainer
class Logging(Trainer):
    def score(self, x):
        loss = self.model(x).square().mean()
        self.history.append(loss)
        return loss
"""


@pytest.mark.parametrize(
    ("base", "subclass", "paths"),
    [
        (BASE, SUBCLASS, ["sub.py"]),
        (BASE, SUBCLASS.replace("append(loss)", "append(loss.item())"), []),
        (BASE + "        self.history.clear()\n", SUBCLASS, []),
    ],
    ids=["kept", "a number", "emptied by the base"],
)
def test_a_subclass_is_run_in_the_loop_of_its_base(tmp_path, base, subclass, paths):
    project = save(tmp_path, {"base.py": base, "sub.py": subclass})
    assert [each["path"] for each in run(project, "--format", "json").json["findings"]] == paths


FLOW = f"""{IMPORTS}
class Flow(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.layers = []
        for _ in range(depth):
            self.layers.append(nn.Linear(2, 2))
    def log_prob(self, x):
        for layer in self.layers:
            x = layer(x)
        return x.sum()
"""


def test_a_module_without_forward_applies_layers_from_a_plain_list():
    assert rules_in(FLOW) == ["untracked-parameter"]
    assert rules_in(FLOW.replace("[]", "nn.ModuleList()")) == []
    assert (
        rules_in(FLOW.replace("    def log_prob", "    @torch.no_grad()\n    def log_prob")) == []
    )


def test_an_item_may_get_a_name_before_it_is_applied():
    loop = "for layer in self.layers:\n            x = layer(x)"
    picked = FLOW.replace(loop, "layer = self.layers[x.dim()]\n        x = layer(x)")
    assert rules_in(picked) == ["untracked-parameter"]


def test_a_base_class_may_be_named_by_its_whole_path(tmp_path):
    subclass = SUBCLASS.replace("from base import Trainer", "import kit")
    files = {
        "kit/__init__.py": "from . import loops\n",
        "kit/loops.py": BASE,
        "sub.py": subclass.replace("(Trainer)", "(kit.loops.Trainer)"),
    }
    findings = run(save(tmp_path, files), "--format", "json").json["findings"]
    assert [each["path"] for each in findings] == ["sub.py"]
