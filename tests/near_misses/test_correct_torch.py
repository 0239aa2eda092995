"""Correct PyTorch code that looks like a fault. Each row's change makes it one."""

import textwrap

import pytest

from near_misses.twins import assert_only_reported_when_changed

TORCH = """\
import torch
from torch import nn
net = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
opt = torch.optim.SGD(net.parameters(), lr=0.1)
def step(loss):
    opt.zero_grad()
    loss.backward()
    opt.step()
"""
HANDED = """
class Chain(nn.Module):
    def __init__(self, flows):
        super().__init__()
        self.flows = flows
    def forward(self, x):
        for each in self.flows:
            x = each(x)
        return x
flows = [nn.Linear(2, 2), nn.Linear(2, 2)]
{}
model = Chain(flows)
opt.add_param_group({{"params": model.parameters()}})
for x in batches:
    step(model(net(x)).sum())
"""
STACK = """
class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.all = nn.ModuleList()
        for _ in range(2):
            self.all += [nn.Linear(2, 2), nn.Linear(2, 2)]
    def forward(self, x):
        for each in self.all:
            x = each(x)
        return x
model = Stack()
opt.add_param_group({"params": model.parameters()})
for x in batches:
    step(model(x).sum())
"""
ON_TORCH = {
    "a flow adds up what its layers give": (
        """
        class Flow(nn.Module):
            def __init__(self):
                super().__init__()
                self.net, self.layers = net, nn.ModuleList(net for _ in range(depth))
            def log_prob(self, x):
                total = 0
                for i in range(len(self.layers)):
                    total += self.layers[i](x + torch.randn(2)).sum()
                return total
        step(net(x).sum())
        print(Flow().log_prob(x).item())
        """,
        "self.layers[i](",
        "self.net(",
        "graph-accumulation",
    ),
    "losses are written into an array": (
        """
        import numpy as np
        history = np.zeros((100, 2))
        for at, x in enumerate(batches):
            loss = net(x).sum()
            step(loss)
            history[at, :] = [at, loss]
        """,
        "np.zeros((100, 2))",
        "torch.zeros((100, 2))",
        "graph-accumulation",
    ),
    "each task's gradients are collected from the optimizer's groups": (
        """
        left, right = nn.Linear(2, 1), nn.Linear(2, 1)
        opt.add_param_group({"params": [*left.parameters(), *right.parameters()]})
        for x in batches:
            shared, slopes = net(x), []
            for loss in (left(shared).sum(), right(shared).sum()):
                opt.zero_grad()
                loss.backward(retain_graph=True)
                slopes.append([p.grad.clone() for g in opt.param_groups for p in g["params"]])
            project(slopes)
            opt.step()
        """,
        '[p.grad.clone() for g in opt.param_groups for p in g["params"]]',
        "loss.item()",
        "retain-graph",
    ),
    "embeddings are gathered for an optimizer": (
        """
        chosen = list(model.theta)
        for task in range(tasks):
            chosen.append(model.embedding(task))
        trainer = torch.optim.Adam(chosen)
        for x in batches:
            trainer.zero_grad(); model(x).sum().backward(); trainer.step()
        """,
        "Adam(chosen)",
        "Adam(model.parameters())",
        "graph-accumulation",
    ),
    "a meter has its own `+=`": (
        """
        class Mean:
            def __init__(self):
                self.values = []
            def __iadd__(self, value):
                self.values.append(value.detach())
                return self
        meters = {"loss": Mean()}
        for x in batches:
            loss = net(x).sum()
            step(loss)
            meters["loss"] += loss
        """,
        "value.detach()",
        "value",
        "graph-accumulation",
    ),
    "a list of weights is extended": (
        """
        head = nn.Linear(2, 1)
        loss = head(net(x)).sum()
        weights = list(net.parameters())
        weights += list(head.parameters())
        torch.autograd.grad(loss, weights)
        """,
        "weights += list(head.parameters())",
        "step(net(y).sum())",
        "stale-graph",
    ),
    "both passes go through augmentations": (
        """
        import kornia.augmentation as K
        augment = nn.Sequential(K.RandomCrop(2), K.RandomHorizontalFlip())
        head = nn.Linear(2, 1)
        head_opt = torch.optim.SGD(head.parameters(), lr=0.1)
        for x in batches:
            x = augment(x)
            step(net(x).sum())
            head_opt.zero_grad(); head(x).sum().backward(); head_opt.step()
        """,
        "K.RandomHorizontalFlip()",
        "nn.Linear(2, 2)",
        "second-backward",
    ),
    "a logger tells a tensor by its type": (
        """
        total = 0
        for x in batches:
            value = net(x).sum()
            step(value)
            if type(value) == torch.Tensor:
                value = value.item()
            total += value
        """,
        "== torch.Tensor",
        "!= torch.Tensor",
        "graph-accumulation",
    ),
    "a divergence is summed over the axes, and only plotted": (
        """
        x = torch.randn(4, 2, requires_grad=True)
        step(net(x).sum())
        y, total = net(x), 0
        for i in range(y.shape[-1]):
            total += torch.autograd.grad(y[:, i].sum(), x, create_graph=True)[0][:, i]
        print(total.detach().numpy())
        """,
        "total += torch.autograd.grad(y[:, i].sum(), x, create_graph=True)[0][:, i]",
        "loss = net(batches[i]).sum(); step(loss); total += loss",
        "graph-accumulation",
    ),
    "statistics are gathered from a buffer that is found by name": (
        """
        class Scaled(nn.Module):
            def __init__(self):
                super().__init__()
                self.net, self.total = nn.Linear(2, 2), 0
            def forward(self, x):
                x = x * self.get_buffer(f"grid_{len(x)}")
                self.total = self.total + x.square().sum()
                return self.net(x / self.total)
        model = Scaled()
        trainer = torch.optim.SGD(model.parameters(), lr=0.1)
        for x in batches:
            trainer.zero_grad(); model(x).sum().backward(); trainer.step()
        """,
        'self.get_buffer(f"grid_{len(x)}")',
        'self.get_submodule("net")(x)',
        "carried-state",
    ),
    "a generator's second loss matches the features of real data": (
        """
        disc = nn.Linear(2, 2)
        disc_opt = torch.optim.SGD(disc.parameters(), lr=0.1)
        for real, noise in batches:
            disc_opt.zero_grad()
            (disc(net(noise)) - disc(real)).mean().backward()
            disc_opt.step()
            opt.zero_grad()
            features = disc(net(noise))
            features.exp().mean().backward(retain_graph=True)
            (features.mean(0) - disc(real).mean(0)).norm().backward()
            opt.step()
        """,
        "(features.mean(0) -",
        "(disc(net(noise)).mean(0) -",
        "retain-graph",
    ),
    "a critic is added after the first optimizer has its weights": (
        """
        class Adversarial(nn.Module):
            def __init__(self):
                super().__init__()
                self.encoder = nn.Linear(2, 2)
                self.opt = torch.optim.Adam(self.parameters())
                self.critic = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
                self.critic_opt = torch.optim.Adam(self.critic.parameters())
        model = Adversarial()
        for x in batches:
            code = model.encoder(x)
            loss, critic_loss = model.critic(code).sum(), -model.critic(code.detach()).sum()
            model.opt.zero_grad(); loss.backward(); model.opt.step()
            model.critic_opt.zero_grad(); critic_loss.backward(); model.critic_opt.step()
        """,
        "model = Adversarial()",
        "model = Adversarial(); model.opt = torch.optim.Adam(model.parameters())",
        "stale-graph",
    ),
    "a sampler turns gradients on for its inner steps alone": (
        """
        def refine(x):
            mean = net(x).tanh()
            guess = nn.Parameter(x.clone())
            inner = torch.optim.SGD([guess], lr=0.1)
            with torch.enable_grad():
                for _ in range(3):
                    inner.zero_grad()
                    (mean - guess).square().sum().backward()
                    inner.step()
            return guess
        """,
        "with torch.enable_grad():",
        "with timer():",
        "second-backward",
    ),
    "a buffer is made from a schedule that is out of sight": (
        """
        class Diffusion(nn.Module):
            def __init__(self, schedule):
                super().__init__()
                self.net = net
                self.register_buffer("alphas", 1 - eval(schedule))
                self.register_buffer("kept", self.alphas.cumprod(dim=0).sqrt())
            def forward(self, x):
                return self.net(self.kept * x)
        model = Diffusion(text)
        trainer = torch.optim.SGD(model.parameters(), lr=0.1)
        for x in batches:
            trainer.zero_grad(); model(x).sum().backward(); trainer.step()
        """,
        "1 - eval(schedule)",
        "net(torch.ones(2))",
        "second-backward",
    ),
    "a backward hook has a cache made anew": (
        """
        class Filter(nn.Module):
            def __init__(self):
                super().__init__()
                self.scale, self.is_stale = nn.Parameter(torch.ones(2)), True
                self.register_full_backward_hook(self.expire)
            def expire(self, module, inward, outward):
                module.is_stale = True
            def forward(self, x):
                if self.is_stale:
                    self.kernel, self.is_stale = self.scale.exp(), False
                return x * self.kernel
        model = Filter()
        model(first).sum().backward()
        model(second).sum().backward()
        """,
        "self.register_full_backward_hook(self.expire)",
        "",
        "second-backward",
    ),
    "the list of one of two policies is emptied": (
        """
        class Policy(nn.Module):
            def __init__(self):
                super().__init__()
                self.net, self.saved = net, []
        policy = Policy() if is_wide else Policy()
        for episode in episodes:
            for x in episode:
                policy.saved.append(policy.net(x))
            step(torch.cat(policy.saved).sum())
            del policy.saved[:]
        """,
        "del policy.saved[:]",
        "",
        "carried-state",
    ),
    "one call of a helper hands its total to a solver": (
        """
        import solvers
        def distance():
            total = 0
            for x in batches:
                total += net(x).pow(2).mean()
            return total
        step(net(first).mean())
        product = solvers.hessian_vector_product(distance(), net.parameters())
        print(distance() < limit)
        """,
        "hessian_vector_product(distance(), ",
        "hessian_vector_product(",
        "graph-accumulation",
    ),
    "a proximal term holds a copy of an unknown model fixed": (
        """
        import copy
        def pull(model, optimizer):
            copy_model = copy.deepcopy(model)
            pairs = zip(model.parameters(), copy_model.parameters())
            loss = sum(torch.norm(w - start.detach()) for w, start in pairs)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        """,
        "optimizer.zero_grad()",
        "loss.backward()",
        "second-backward",
    ),
    "an unseen function gives two losses": (
        """
        first, second = make_losses()(net(x), x)
        first.backward()
        second.backward()
        """,
        "second.backward()",
        "first.backward()",
        "second-backward",
    ),
    "a dict is given an attribute": (
        """
        parts = {"a": net(x)}
        parts.grad = None
        step(sum(each.mean() for each in parts.values()))
        """,
        "each.mean()",
        "each.detach().mean()",
        "cut-graph",
    ),
    "the data of a packed sequence has its graph": (
        """
        for x in batches:
            step(nn.utils.rnn.pack_padded_sequence(net(x), sizes).data.mean())
        """,
        "net(x)",
        "net(x).data",
        "cut-graph",
    ),
    "only an error would keep the last output": (
        """
        for x in batches:
            try:
                y = net(x)
            except AttributeError:
                print("no such layer")
            step(y.mean())
        """,
        "y = net(x)",
        "y = net(x + y)",
        "carried-state",
    ),
    "each setting computes a new output": (
        """
        for x in batches:
            if kind == "a":
                y = net(x)
            elif kind == "b":
                y = net(-x)
            if scaled:
                y = y * y
            step(y.mean())
        """,
        "net(-x)",
        "net(y)",
        "carried-state",
    ),
    "a buffer is updated through its data": (
        """
        average = torch.zeros(2)
        for x in batches:
            y = net(x)
            average.data.mul_(0.9).add_(y.mean(0))
            average.data += y.mean(0)
            step(y.mean())
        """,
        "average.data +=",
        "average +=",
        "graph-accumulation",
    ),
    "a log's entries are replaced in each call": (
        """
        log = {}
        def note(y):
            for each in penalties:
                log[each.name] = each(y)
        for x in batches:
            note(net(x))
            step(sum(log.values()))
        """,
        "log[each.name] = each(y)",
        "log['all'] = log.get('all', 0) + each(y)",
        "carried-state",
    ),
    "a graph's method is no generator": (
        """
        g = load_graph()
        degrees = g.in_degrees(nodes) * g.in_degrees(others)
        opt = make_optimizer()
        for x in batches:
            step(net(degrees).mean())
        """,
        "g.in_degrees(nodes)",
        "net(nodes)",
        "second-backward",
    ),
    "a field named data takes a key": (
        """
        graph = make_graph(edges)
        for x in batches:
            graph.nodes['user'].data['h'] = net(x)
            step(net(x).mean())
        """,
        "graph.nodes['user'].data['h'] = net(x)",
        "total += net(x).mean()",
        "graph-accumulation",
    ),
    "two networks share an activation": (
        """
        other = nn.Sequential(nn.Linear(2, 2), net[1], nn.Linear(2, 2))
        other_opt = torch.optim.SGD(other.parameters(), lr=0.1)
        for x in batches:
            first, second = net(x).mean(), other(x).mean()
            step(first)
            other_opt.zero_grad()
            second.backward()
            other_opt.step()
        """,
        "net[1], nn.Linear(2, 2)",
        "net[1], net[0]",
        "stale-graph",
    ),
    "the last layer of a loop has no activation": (
        """
        layers = nn.ModuleList(nn.Linear(2, 2) for _ in range(depth))
        for x in batches:
            y = net(x)
            for i, layer in enumerate(layers):
                y = torch.relu(layer(y)) if i < depth - 1 else layer(y)
            y += x
            step(y.mean())
        """,
        " if i < depth - 1 else layer(y)",
        "",
        "inplace-op",
    ),
    "a module without weights of its own works in place": (
        """
        class Matcher(nn.Module):
            def __init__(self, backbone):
                super().__init__()
                self.backbone = backbone
            def forward(self, x):
                plan = torch.exp(self.backbone(x))
                plan /= plan.sum()
                return plan
        """,
        "= backbone",
        "= nn.Linear(2, 2)",
        "inplace-op",
    ),
    "+= keeps a ModuleList": (STACK, "nn.ModuleList()", "[]", "untracked-parameter"),
    "% makes text": (
        """
        report = ""
        for x in batches:
            loss = net(x).sum()
            step(loss)
            report += "%.3f" % loss
        """,
        '"%.3f" % loss',
        "loss",
        "graph-accumulation",
    ),
    "a meter takes the number out of any tensor": (
        """
        def note(totals, value):
            if isinstance(value, torch.Tensor):
                value = value.item()
            totals["loss"] += value * 2
        totals = {"loss": 0}
        for x in batches:
            loss = model(x).sum()
            step(loss)
            note(totals, loss)
        """,
        "value = value.item()",
        "pass",
        "graph-accumulation",
    ),
    "a decorator gives arrays": (
        """
        import numpy as np
        def to_arrays(value):
            if isinstance(value, np.ndarray):
                return value
            if isinstance(value, tuple):
                return [to_arrays(each) for each in value]
            return value.detach().numpy()
        def giving_arrays(function):
            return lambda x: to_arrays(function(x))
        @giving_arrays
        def update(x):
            loss = net(x).sum()
            step(loss)
            return loss, loss * 2
        history = []
        for x in batches:
            history.append(update(x)[0])
        """,
        "@giving_arrays\n",
        "",
        "graph-accumulation",
    ),
    "a recursion over time is one result": (
        """
        for x in batches:
            values = net(x)
            returns = torch.zeros(8)
            for t in range(7):
                returns[t + 1] = 0.9 * returns[t] + values[t] * x[t]
            step((net(x) - returns.detach()).sum())
        """,
        "values[t] * x[t]",
        "net(x[t])",
        "graph-accumulation",
    ),
    "gradients are off in one mode": (
        """
        if only_scoring:
            torch.set_grad_enabled(False)
        for x in batches:
            loss = net(x).sum()
            if not only_scoring:
                step(loss)
        """,
        "if only_scoring:\n    torch.set_grad_enabled(False)",
        "net = torch.no_grad()(net)",
        "cut-graph",
    ),
    "a model's second result may be a number": (
        """
        mean = 0
        for x in batches:
            loss, share = model(x)
            step(loss)
            mean = 0.9 * mean + share * 0.1
        """,
        "share * 0.1",
        "loss * 0.1",
        "graph-accumulation",
    ),
    "forward unrolls a recurrence": (
        """
        class Rollout(nn.Module):
            def forward(self, x):
                for _ in range(horizon):
                    x = x + net(x)
                return x
        model = Rollout()
        for x in batches:
            step(net(x).sum())
        for x in batches:
            print(model(x))
        """,
        "print(model(x))",
        "total += model(x)",
        "graph-accumulation",
    ),
    "a setting holds in every round or in none": (
        """
        for x in batches:
            if weight > 0:
                extra = model(x)
            step(net(x).sum() + weight * extra.sum())
        """,
        "weight > 0",
        "x.is_first",
        "carried-state",
    ),
    "a loaded model only gives features": (
        """
        def fit(scorer, image, optimizer):
            scorer.eval()
            wanted = scorer(image)
            for _ in range(steps):
                optimizer.zero_grad()
                (scorer(canvas) - wanted).square().sum().backward()
                optimizer.step()
        """,
        "scorer.eval()",
        "scorer.train()",
        "second-backward",
    ),
    "one input is shown for some steps": (
        """
        step(net(x).sum())
        trace = []
        for moment in range(steps):
            trace.append(net(x))
        """,
        "append(net(x))",
        "append(net(x[moment]))",
        "graph-accumulation",
    ),
    "the caller hands in the prediction": (
        """
        def update(batch):
            guess, following = batch
            wanted = net(following) * 0.9
            step(nn.functional.mse_loss(guess, wanted.detach()))
        """,
        "(guess, wanted.detach())",
        "(wanted.detach(), guess)",
        "cut-graph",
    ),
    "a model's method makes the first state": (
        """
        def train(model, optimizer):
            model.train()
            state = model.zero_state(size)
            for x in batches:
                optimizer.zero_grad()
                (model(x) * state).sum().backward()
                optimizer.step()
        """,
        "zero_state(size)",
        "encode(context)",
        "second-backward",
    ),
    "unseen code makes the batches": (
        """
        def update(buffer):
            advantages = net(buffer.states)
            for weight in buffer.batches_of(advantages):
                step((net(buffer.states) * weight).sum())
        """,
        "* weight",
        "* advantages",
        "second-backward",
    ),
    "the loss is the first item, and the rest is detached": (
        """
        def run(x, *memory):
            out = net(torch.cat([x, *memory]))
            return [out.sum()] + [each.detach() for each in out]
        memory = []
        for x in batches:
            result = run(x, *memory)
            memory = result[1:]
            step(result[0] + 1)
        """,
        "memory = result[1:]",
        "memory = [result[0]]",
        "carried-state",
    ),
    "a copy is made before either requires a gradient": (
        """
        first = torch.rand(2)
        second = first.clone()
        first.requires_grad = True
        second.requires_grad = True
        net(second).sum().backward()
        print(second.grad.sum())
        """,
        "second = first.clone()\nfirst.requires_grad = True\nsecond.requires_grad = True",
        "first.requires_grad = True\nsecond = first.clone()",
        "lost-leaf",
    ),
    "a helper is given the loss": (
        """
        def update(loss, weight):
            opt.zero_grad()
            (loss * weight).backward(retain_graph=True)
            opt.step()
        """,
        "(loss * weight)",
        "(net(loss).sum() * weight)",
        "retain-graph",
    ),
    "the batches are parts of what unseen code has computed": (
        """
        from features import embed
        for x in embed(graph).split(32):
            opt.zero_grad()
            net(x).sum().backward(retain_graph=True)
            opt.step()
        """,
        ".split(32)",
        "",
        "retain-graph",
    ),
    "gradients are zeroed by a slice": (
        """
        for x in batches:
            net(x).sum().backward()
            opt.step()
            for each in net.parameters():
                each.grad[:] = 0
        """,
        "each.grad[:] = 0",
        "pass",
        "cut-graph",
    ),
    "two heads are given the same features": (
        """
        def update(features, head, other):
            opt.zero_grad()
            net(features).sum().backward(retain_graph=True)
            opt.step()
            step(head(features).sum())
        """,
        "head(features)",
        "head(other)",
        "retain-graph",
    ),
    "two heads are given what may be more than data": (
        """
        def update(features, batch, head):
            opt.zero_grad()
            net(features * batch).sum().backward(retain_graph=True)
            opt.step()
            step(head(features * batch).sum())
        """,
        "net(features * batch)",
        "net(batch)",
        "retain-graph",
    ),
    "a model out of sight returns a list of losses": (
        """
        def update(make, batch, count):
            opt.zero_grad()
            for name, loss in make(batch):
                (loss / count).backward(retain_graph=True)
            opt.step()
        """,
        "for name, loss in make(batch):",
        "for loss in [net(batch).sum()]:",
        "retain-graph",
    ),
    "a loss is divided by a count that comes with it": (
        """
        words, model = 0, torch.load(path)
        tuner = torch.optim.SGD(model.parameters(), lr=0.1)
        for x in batches:
            loss, count = model.decoder.score(net(x))
            loss /= count
            tuner.zero_grad(); loss.backward(); tuner.step()
            words += count
        """,
        "words += count",
        "words += loss",
        "graph-accumulation",
    ),
    "a rollout goes on from what it stores": (
        """
        state = first
        actions = torch.empty(horizon, 2)
        for i in range(horizon):
            action = net(torch.randn(2))
            actions[i] = action
            state = torch.cat([state, last]) if i else state
            last = action
        step(net(x).sum())
        """,
        "last = action",
        "last = first",
        "graph-accumulation",
    ),
    "a pass is only for a leaf": (
        """
        scale = torch.tensor(0.0, requires_grad=True)
        tuner = torch.optim.SGD([scale], lr=0.1)
        for x in batches:
            tuner.zero_grad()
            (scale * net(x)).sum().backward(inputs=[scale])
            tuner.step()
        """,
        "tuner.zero_grad()",
        "",
        "cut-graph",
    ),
    "a model swaps its own data": (
        """
        class Sharded(nn.Module):
            def __init__(self):
                super().__init__()
                self.inner = net
            def forward(self, x):
                y = self.inner(x)
                self.free()
                return y
            def free(self):
                for each in self.inner.parameters():
                    each.data = each.data.clone()
        model = Sharded()
        for x in batches:
            y = model(x.requires_grad_())
            step(y.sum())
        """,
        "step(y.sum())",
        "model.free(); step(y.sum())",
        "stale-graph",
    ),
    "layers are picked by the name of their class": (
        """
        class Styled(nn.Module):
            def forward(self, x):
                return x * self.scale
        styled = Styled()
        model = nn.Sequential(nn.Linear(2, 2), styled)
        for x in batches:
            for each in model.modules():
                if each.__class__.__name__ == "Styled":
                    each.scale = net(x)
            step(styled(x).sum())
        """,
        "each.scale = net(x)",
        "each.scale = net(each.scale)",
        "carried-state",
    ),
    **{
        f"a state in a dict is dropped by {drop}": (
            f"""
            state = {{}}
            for x in batches:
                state["h"] = net(state.get("h", x))
                step(state["h"].sum())
                {drop}
            """,
            drop,
            "pass",
            "carried-state",
        )
        for drop in ("state.clear()", "del state['h']", "state.pop('h')")
    },
    **{
        f"a model's state is reset by {reset}": (
            f"""
            from spiking import reset_net
            class Cell(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.inner, self.h = net, None
                def forward(self, x):
                    self.h = self.inner(x if self.h is None else self.h)
                    return self.h
            cell = Cell()
            for x in batches:
                step(cell(x).sum())
                {reset}
            """,
            reset,
            "pass",
            "carried-state",
        )
        for reset in (
            "cell.__dict__['h'] = None",
            "vars(cell).update(h=None)",
            "[each.detach_() for each in vars(cell).values()]",
            "[setattr(cell, name, None) for name in names]",
            "delattr(cell, 'h')",
            "torch.detach_(cell.h)",
            "reset_net(cell)",
            "cell.register_forward_pre_hook(forget)",
        )
    },
    "switching modes resets a part": (
        """
        class Cell(nn.Module):
            h = None
            def train(self, mode=True):
                self.h = None
            def forward(self, x):
                self.h = net(x if self.h is None else self.h)
                return self.h
        model = nn.Sequential(Cell())
        for x in batches:
            model.train()
            step(model(x).sum())
        """,
        "self.h = None",
        "pass",
        "carried-state",
    ),
    **{
        f"an encoder is trained through {way}": (
            f"""
            from elsewhere import update
            encoder = nn.Linear(2, 2)
            for x in batches:
                z = encoder(x).tanh()
                opt.zero_grad()
                net(z).sum().backward(retain_graph=True)
                net(z).exp().sum().backward()
                opt.step()
                {way}
            """,
            way,
            "pass",
            "retain-graph",
        )
        for way in (
            "update(encoder)",
            "opt.param_groups[0]['params'].extend(encoder.parameters())",
            "[p.register_post_accumulate_grad_hook(update) for p in encoder.parameters()]",
        )
    },
    "a worker's gradients are handed to the shared model": (
        """
        worker = nn.Linear(2, 2)
        for x in batches:
            worker.zero_grad()
            worker(x).sum().backward()
            for shared, own in zip(net.parameters(), worker.parameters()):
                shared._grad = own._grad
            opt.step()
        """,
        "shared._grad = own._grad",
        "pass",
        "cut-graph",
    ),
    **{
        f"a history is kept small by {way}": (
            f"""
            history = []
            for x in batches:
                loss = net(x).sum()
                history.append(loss)
                step(loss)
                {way}
            """,
            way,
            "pass",
            "graph-accumulation",
        )
        for way in ("history = history[-10:]", "loss.detach_()")
    },
    "a meter asks for a Variable first": (
        """
        from torch.autograd import Variable
        total = 0
        for x in batches:
            loss = criterion(net(x))
            step(loss)
            if isinstance(loss, Variable):
                loss = loss.data.sum()
            elif isinstance(loss, torch.Tensor):
                loss = loss.sum()
            total += loss
        """,
        "loss.data.sum()",
        "loss.sum()",
        "graph-accumulation",
    ),
    "a sum is in place only for inference": (
        """
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.inner = nn.Linear(2, 2)
            def forward(self, x):
                y = torch.relu(self.inner(x))
                if not self.training:
                    y += x
                return y
        """,
        "not self.training",
        "self.training",
        "inplace-op",
    ),
    "a checkpoint's result is overwritten": (
        """
        from torch.utils.checkpoint import checkpoint
        def block(x):
            return torch.relu(net(x))
        for x in batches:
            y = checkpoint(block, x, use_reentrant=False)
            y += 1
            step(y.sum())
        """,
        "checkpoint(block, x, use_reentrant=False)",
        "block(x)",
        "inplace-op",
    ),
    "a range picks a copy": (
        """
        for x in batches:
            y = torch.sigmoid(net(x))[range(5)]
            y *= 2
            step(y.sum())
        """,
        "range(5)",
        ":5",
        "inplace-op",
    ),
    "a forward pass takes a snapshot of the weights": (
        """
        critic = nn.Linear(2, 2)
        tuner = torch.optim.SGD(critic.parameters(), lr=0.1)
        for x in batches:
            y = nn.functional.linear(net(x), critic.weight.clone())
            tuner.zero_grad(); critic(x).sum().backward(); tuner.step()
            step(y.sum())
        """,
        ".clone()",
        "",
        "stale-graph",
    ),
    **{
        f"a table is frozen by {way}": (
            f"""
            table = nn.Embedding(3, 3)
            {way}
            table.eval()
            print(table(words).numpy())
            """,
            way,
            "pass",
            "missing-detach",
        )
        for way in (
            "table.weight = nn.Parameter(vectors, requires_grad=False)",
            "[each.detach_() for each in table.parameters()]",
        )
    },
    "a helper flattens its stages by their class": (
        """
        def sequential(*parts):
            stages = []
            for part in parts:
                if isinstance(part, nn.Sequential):
                    stages += part.children()
                elif isinstance(part, nn.Module):
                    stages.append(part)
            return nn.Sequential(*stages)
        model = sequential(nn.Linear(2, 2), nn.ReLU(inplace=True), nn.Linear(2, 2))
        opt.add_param_group({"params": model.parameters()})
        for x in batches:
            step(model(x).sum())
        """,
        "nn.ReLU(inplace=True)",
        "nn.Sigmoid(), nn.ReLU(inplace=True)",
        "inplace-op",
    ),
    "a function out of sight returns two losses": (
        """
        alpha = torch.ones(1, requires_grad=True).exp()
        for x in batches:
            first_loss, second_loss = critic_loss_fn(net(x), alpha)
            first_loss.backward()
            step((net(x) * alpha).sum())
            break
        """,
        "first_loss, second_loss =",
        "first_loss =",
        "second-backward",
    ),
    "a comprehension joins each field of the transitions": (
        """
        for x in batches:
            y = net(x)
            fields = dict(a=x, b=x, c=x, d=x, e=x, new=y, old=y.detach())
            batch = {key: fields[key].view(-1) for key in fields}
            for epoch in range(epochs):
                step((net(x) - batch["old"]).exp().sum())
        """,
        '["old"]',
        '["new"]',
        "second-backward",
    ),
    "a method computes a scale again": (
        """
        class Block(nn.Module):
            def __init__(self, learns=False):
                super().__init__()
                self.log = nn.Parameter(torch.ones(2))
                self.std = self.log.exp()
            def refresh(self):
                self.std = torch.exp(self.log)
            def forward(self, x):
                return x * self.std
        """,
        "self.std = torch.exp(self.log)",
        "pass",
        "second-backward",
    ),
    "a scale comes from a weight that may be frozen": (
        """
        class Block(nn.Module):
            def __init__(self, learns=False):
                super().__init__()
                self.log = nn.Parameter(torch.ones(2), requires_grad=learns)
                self.std = self.log.exp()
            def forward(self, x):
                return x * self.std
        """,
        ", requires_grad=learns",
        "",
        "second-backward",
    ),
    "a zero stands in for a term": (
        """
        class Block(nn.Module):
            def __init__(self, learns=False):
                super().__init__()
                self.term = torch.tensor(0.0, requires_grad=True)
            def forward(self, x):
                return x + self.term
        """,
        "0.0",
        "0.5",
        "untracked-parameter",
    ),
    "proposals are trained by another output": (
        """
        class Block(nn.Module):
            def __init__(self, learns=False):
                super().__init__()
                self.propose, self.head = nn.Linear(2, 2), nn.Linear(2, 2)
            def forward(self, x):
                boxes = self.propose(x)
                return self.head(torch.from_numpy(boxes.detach().numpy())), boxes
        """,
        ")), boxes",
        "))",
        "cut-graph",
    ),
    "a layer keeps its result only if it is told to": (
        """
        class Smooth(nn.Module):
            def __init__(self, cached=False):
                super().__init__()
                self.inner, self.cached, self.kept = nn.GRUCell(2, 2), cached, None
            def forward(self, x):
                if self.cached:
                    self.kept = self.inner(x, self.kept)
                return self.inner(x, self.kept)
        """,
        "if self.cached:",
        "if self.training:",
        "carried-state",
    ),
    "a new leaf skips a bad batch": (
        """
        def train(model, batch):
            loss = model(batch).mean()
            if loss > 100: loss = loss.detach().requires_grad_()
            loss.backward()
        """,
        "if loss > 100: ",
        "",
        "cut-graph",
    ),
    "a model that a checkpoint may replace detaches its own state": (
        """
        class Recurrent(nn.Module):
            def __init__(self):
                super().__init__()
                self.cell = nn.GRUCell(2, 2)
            def forward(self, x, state):
                state = self.cell(x, state)
                return state.sum(), state.detach()
        model = torch.load(path) if resumes else Recurrent()
        opt = torch.optim.Adam(model.parameters()) if adam else torch.optim.SGD(model.parameters())
        state = None
        for x in batches:
            loss, state = model(x, state)
            step(loss)
        """,
        "state.detach()",
        "state",
        "carried-state",
    ),
    "a Lightning module's `forward` only predicts": (
        """
        import lightning
        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.a = nn.Linear(2, 2)
            def forward(self, x):
                y = torch.sigmoid(self.a(x))
                y *= 2
                return y
            def training_step(self, batch):
                return self.a(batch).sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())
        """,
        "self.a(batch)",
        "self(batch)",
        "inplace-op",
    ),
    "the best loss so far is one loss": (
        """
        def better(loss, best):
            if loss < best:
                best = loss
            return best
        best = float("inf")
        for x in batches:
            loss = net(x).sum()
            step(loss)
            best = better(loss, best)
        """,
        "best = loss",
        "best = best + loss",
        "graph-accumulation",
    ),
    "a submodule does not hide the method of its name": (
        """
        class Scale(nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = nn.Parameter(torch.ones(2))
                self.parameters = nn.ParameterList([self.weight])
        model = Scale()
        torch.optim.Adam(model.parameters())
        """,
        "model.parameters()",
        "[model.weight * 2]",
        "lost-leaf",
    ),
    "a surrogate gives the gradient of a hard loss": (
        """
        for x, y in batches:
            scores = net(x)
            soft, hard_loss = scores.exp().mean(), (scores.argmax(1) != y).float().mean()
            step(hard_loss + soft - soft.detach())
        """,
        " - soft.detach()",
        "",
        "cut-graph",
    ),
    "a hard loss weighs its own score": (
        """
        for x, y in batches:
            scores = net(x)
            hard_loss = (scores.argmax(1) != y).float()
            step((hard_loss * scores.log_softmax(1)[:, 0]).mean() + hard_loss.mean())
        """,
        "hard_loss * ",
        "",
        "cut-graph",
    ),
    "a term of pseudo-labels trains a caller's tensor": (
        """
        def train(centres):
            for x in batches:
                scores = net(x)
                centre_loss = (centres - scores.argmax(1)).square().mean()
                step(scores.exp().mean() + centre_loss)
        """,
        "(centres - ",
        "(1 - ",
        "cut-graph",
    ),
    "the gradient of a term in NumPy is given by hand": (
        """
        import numpy as np
        for x in batches:
            scores = net(x)
            outer_loss = np.square(scores.detach().numpy()).sum()
            opt.zero_grad()
            scores.backward(2 * scores.detach(), retain_graph=True)
            (scores.exp().mean() + outer_loss).backward()
            opt.step()
        """,
        "scores.backward(2 * scores.detach(), retain_graph=True)",
        "pass",
        "cut-graph",
    ),
    "a module gives an accuracy beside its loss": (
        """
        class ClassLoss(nn.Module):
            def forward(self, scores, target):
                right = (scores.argmax(1) == target).float().mean()
                return right, scores.exp().mean()
        """,
        ", scores.exp().mean()",
        "",
        "cut-graph",
    ),
    "a normalizer's input is data": (
        """
        class Normalizer(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("stored", torch.zeros(2))
            def forward(self, x):
                if self.training:
                    self.stored[:] = 0.9 * self.stored + 0.1 * x.mean(0)
                return x - self.stored
        """,
        "class Normalizer",
        "class BatchNorm",
        "graph-accumulation",
    ),
    "the last of several blocks has no activation": (
        """
        class Block(nn.Module):
            def __init__(self, is_plain=False):
                super().__init__()
                self.is_plain = is_plain
            def forward(self, x):
                return net[0](x) if self.is_plain else torch.relu(net[0](x))
        blocks = []
        for i in range(1, depth):
            if i == depth - 1: blocks.append(Block(True))
            else: blocks.append(Block())
        stack = nn.Sequential(*blocks)
        for x in batches:
            step(stack(x).relu_().sum())
        """,
        "if i == depth - 1: blocks.append(Block(True))\n    else: ",
        "",
        "inplace-op",
    ),
    "a setting is searched again in each round": (
        """
        def train(kind):
            for x in batches:
                if kind.find("W") >= 0:
                    loss = net(x).mean()
                elif kind.lower() == "plain":
                    loss = net(x).sum()
                step(loss)
        """,
        'kind.find("W")',
        "x.min()",
        "carried-state",
    ),
    "an average is swapped in and out before the pass": (
        """
        def swap(weights):
            for name, each in net.named_parameters():
                each.data = weights[name]
        for x in batches:
            loss = net(net(x)).sum()
            swap(average)
            with torch.no_grad():
                target = net(x).sum()
            swap(own)
            step(loss * target)
        """,
        "swap(own)",
        "pass",
        "stale-graph",
    ),
    "L-BFGS calls its closure once for a step": (
        """
        solver = torch.optim.LBFGS(net.parameters(), max_iter=1)
        def closure():
            loss = net(x).sum()
            loss.backward()
            return loss
        for _ in range(rounds):
            solver.zero_grad()
            solver.step(closure)
        """,
        "max_iter=1",
        "max_iter=2",
        "cut-graph",
    ),
    "a setting picks a term, and another may end the round": (
        """
        def train(kind):
            for x in batches:
                y = net(x)
                if kind == "mean":
                    term = y.mean()
                elif kind == "sum":
                    term = y.sum()
                step(2 * term)
                if x.done: break
        """,
        'if kind == "mean"',
        "if x.min() > 0",
        "carried-state",
    ),
    "one function trains and evaluates": (
        """
        def epoch():
            for x in batches:
                loss = net(x).sum()
                if net.training: step(loss)
        with torch.no_grad():
            net.eval()
            epoch()
        """,
        "if net.training: ",
        "",
        "cut-graph",
    ),
    "the outputs of one sequence are collected": (
        """
        cell = nn.GRUCell(2, 2)
        step(net(cell(first)).sum())
        state, scores = None, []
        for x in tokens:
            state = cell(x, state)
            scores.append(net(state).log_softmax(1))
        """,
        "cell(x, state)",
        "cell(x)",
        "graph-accumulation",
    ),
    "a gradient ends at an input that a setting picks": (
        """
        def slopes(scales):
            root = net(data).sqrt()
            distance = root.exp() + 1 if scales else root
            inputs = distance
            first = torch.autograd.grad((distance * distance).sum(), inputs)
            return first, torch.autograd.grad(distance.sin().sum(), inputs)
        """,
        "inputs = distance",
        "inputs = list(net.parameters())",
        "second-backward",
    ),
    "the largest loss is one of them, and a running maximum is made of all": (
        """
        peak = torch.zeros(())
        for x in batches:
            loss = net(x).sum()
            step(loss)
            peak = max(peak, loss)
        """,
        "max(",
        "torch.maximum(",
        "graph-accumulation",
    ),
    "a judge is frozen between its call and the other network's pass": (
        """
        judge = nn.Linear(2, 1)
        judge_opt = torch.optim.SGD(judge.parameters())
        for x in batches:
            judge.requires_grad_(True)
            judge_opt.zero_grad()
            score = judge(net(x)).mean()
            judge.requires_grad_(False)
            step(score)
            judge.requires_grad_(True)
            judge(x).mean().backward()
            judge_opt.step()
        """,
        "judge.requires_grad_(False)",
        "pass",
        "cut-graph",
    ),
    "a model checks its input before it keeps a term": (
        """
        class Router(nn.Module):
            def forward(self, x):
                if x.dim() == 2:
                    scores = net(x)
                else:
                    message = "a batch is needed"
                    raise ValueError(message)
                self.spread = scores.exp().sum()
                return scores
        router = Router()
        router.spread = 0
        for x in batches:
            step(router(x).sum() + router.spread)
        """,
        "self.spread = ",
        "self.spread = self.spread + ",
        "carried-state",
    ),
    "what is no float gives its number": (
        """
        def losses(x, criterion):
            return {"task": criterion(net(x))}
        def train(criterion):
            history = []
            for x in batches:
                parts = losses(x, criterion)
                step(parts["task"] * 2)
                value = parts["task"]
                history.append(value if isinstance(value, float) else value.item())
        """,
        "value.item()",
        "value",
        "graph-accumulation",
    ),
    "the outputs of one sequence are written into rows": (
        """
        cell = nn.GRUCell(2, 2)
        step(net(cell(first)).sum())
        state, scores = None, torch.zeros(9, 2)
        for at, x in enumerate(tokens):
            state = cell(x, state)
            scores[at] = net(state)
        """,
        "cell(x, state)",
        "cell(x)",
        "graph-accumulation",
    ),
    "a loader is not what gives a loss its graph": (
        """
        for x in torch.utils.data.DataLoader(samples):
            x.square().sum().backward()
        """,
        "(samples)",
        "(net(samples))",
        "second-backward",
    ),
    "each of several networks has its own optimizer": (
        """
        def train(count):
            critics = [nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1)) for _ in range(count)]
            for at in range(count):
                critics[at] = critics[at].to("cuda")
            optimizers = [torch.optim.SGD(each.parameters()) for each in critics]
            values = [each(data) for each in critics]
            for value, optimizer in zip(values, optimizers):
                optimizer.zero_grad()
                value.square().mean().backward()
                optimizer.step()
        """,
        "optimizer.zero_grad()",
        "optimizer.zero_grad(); value.sum().backward()",
        "second-backward",
    ),
    "a scalar gives its number": (
        """
        total = 0
        for x in batches:
            loss = net(x).sum()
            step(loss)
            total += loss.item() if loss.dim() == 0 else loss
        """,
        "loss.dim() == 0",
        "is_verbose",
        "graph-accumulation",
    ),
    "a slice assignment makes numbers of a list's losses": (
        """
        history = []
        for x in batches:
            losses = [net(x).sum()]
            step(losses[0])
            losses[:] = map(float, losses)
            history.append(losses[0])
        """,
        "map(float, losses)",
        "map(torch.abs, losses)",
        "graph-accumulation",
    ),
    "a spent result only lends its type and device": (
        """
        hidden = net(data)
        step(hidden.sum())
        step((net(data) * hidden.new_tensor(2.0)).sum())
        """,
        "hidden.new_tensor(2.0)",
        "hidden.mul(2.0)",
        "second-backward",
    ),
    "a simulator's loss starts from zeros that require a gradient": (
        """
        velocity = torch.zeros(2, requires_grad=True)
        tuner = torch.optim.SGD([velocity])
        for _ in range(rounds):
            loss = torch.zeros(1, requires_grad=True)
            place = torch.empty(2)
            launch(velocity, place)
            (loss + place.mean()).backward()
            tuner.step()
            tuner.zero_grad()
        """,
        "place.mean()",
        "nn.Linear(2, 1)(place)",
        "cut-graph",
    ),
    "a loaded tensor is a leaf": (
        """
        actions = torch.load("actions.pt")
        for _ in range(rounds):
            actions.square().sum().backward()
        """,
        'torch.load("actions.pt")',
        'net(torch.load("actions.pt"))',
        "second-backward",
    ),
    "a gradient ends at a result that is told to require one": (
        """
        start = (net(data) + 1).clamp(0, 1)
        start.requires_grad_()
        for _ in range(rounds):
            torch.autograd.grad(start.sin().sum(), start)
        """,
        ".sum(), start)",
        ".sum(), list(net.parameters()))",
        "second-backward",
    ),
    "a loss is detached in place before it goes into a row": (
        """
        history = torch.zeros(9)
        for at, x in enumerate(batches):
            loss = net(x).sum()
            step(loss)
            loss.detach_()
            history[at] = loss
        """,
        "loss.detach_()",
        "pass",
        "graph-accumulation",
    ),
    "a tensor is told by its class": (
        """
        import matplotlib.pyplot as plt
        loss = net(data).sum()
        step(loss)
        plt.plot([each.item() if each.__class__ is torch.Tensor else each for each in [loss]])
        """,
        "is torch.Tensor",
        "is float",
        "missing-detach",
    ),
    "a model is given the trainer's whole state": (
        """
        def fit(model, criterion):
            state = {"model": model}
            for x, y in batches:
                state["scores"] = state["model"](x, state)
                state["loss"] = criterion(state["scores"], y)
                step(state["loss"])
        """,
        'state["model"](x, state)',
        "net(x) + state.get('loss', 0)",
        "carried-state",
    ),
    **{
        f"the layers that a module is handed {case}": (
            HANDED.format(line),
            line,
            "pass",
            "untracked-parameter",
        )
        for case, line in {
            "are registered": "flows = nn.ModuleList(flows)",
            "are loaded": "for each in flows: each.load_state_dict(saved)",
            "are frozen": "for each in flows: each.requires_grad_(False)",
            "are in eval mode": "for each in flows: each.eval()",
            "have an optimizer": "for e in flows: opt.add_param_group({'params': e.parameters()})",
            "go to unseen code": "prepare(flows)",
        }.items()
    },
    "a list of one layer hides it": (
        """
        class Student(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = [nn.Linear(2, 2)]
            def forward(self, x):
                return self.layers[0](x)
        """,
        "self.layers[0](x)",
        "sum(each(x) for each in self.layers)",
        "untracked-parameter",
    ),
    "an unknown method that is given a flag alone is no forward pass": (
        """
        model = build()
        opt = torch.optim.SGD(model.parameters())
        merged = []
        for number, x in enumerate(batches):
            step(model(x).sum())
            for block in model.blocks:
                merged.append(block.merge(number % 2 == 0))
        """,
        "block.merge(number % 2 == 0)",
        "model(x)",
        "graph-accumulation",
    ),
    "the last of a model's parts may be the one without a graph": (
        """
        class Fixed(nn.Linear):
            def inverse(self, z):
                with torch.no_grad():
                    return self(z)
        class Scaled(nn.Linear):
            def inverse(self, z):
                return self(z)
        parts = []
        for _ in range(depth):
            parts += [Fixed(2, 2), Scaled(2, 2)]
        parts.pop()
        z = torch.ones(2)
        for each in parts:
            z = each.inverse(z)
        print(z.numpy())
        step(net(x).sum())
        """,
        "print(z.numpy())",
        "print(net(z).numpy())",
        "missing-detach",
    ),
    **{
        f"what a model's {case} gives has no graph": (
            f"""
            model = build()
            opt = torch.optim.SGD(model.parameters())
            shared = {source}
            for x in batches:
                step(model(x, shared).sum())
            """,
            source,
            "model.encode(128)",
            "second-backward",
        )
        for case, source in {
            "loader": "model.loader(batch_size=128)",
            "data set": "model.dataset.offsets(3)",
        }.items()
    },
    "a term that trains the model's input is switched on by a setting": (
        """
        for x in batches:
            x = torch.randn(2)
            y = net(x)
            pull_loss = nn.functional.mse_loss(y.detach(), x) if flag else torch.tensor(0.0)
            step(y.sum() + pull_loss)
        """,
        "y.detach()",
        "torch.tensor(y.tolist())",
        "cut-graph",
    ),
    **{
        f"a new last layer {case}": (
            f"""
            import torchvision
            model = torchvision.models.resnet18()
            opt = torch.optim.SGD(model.parameters())
            model.fc = nn.Linear(2, 2)
            {line}
            for x in batches:
                step(model(x).sum())
            """,
            line,
            "pass",
            "untracked-parameter",
        )
        for case, line in {
            "is given to the optimizer": "opt.add_param_group({'params': model.fc.parameters()})",
            "has a new optimizer": "opt = torch.optim.Adam(model.parameters())",
            "is put into a group": "for each in opt.param_groups: each['params'] = weights",
            "is loaded": "model.fc.load_state_dict(saved)",
            "is frozen": "model.fc.requires_grad_(False)",
            "may be added out of sight": "refresh(opt)",
        }.items()
    },
    "a model makes a layer in a trial run, before its optimizer is built": (
        """
        class Lazy(nn.Module):
            def __init__(self):
                super().__init__()
                self.body, self.head = nn.Linear(2, 2), None
            def forward(self, x):
                if self.head is None:
                    self.head = nn.Linear(x.shape[1], 2)
                return self.body(self.head(x))
        model = Lazy()
        model(torch.ones(1, 2))
        opt = torch.optim.Adam(model.parameters())
        for x in batches:
            step(model(x).sum())
        """,
        "model(torch.ones(1, 2))",
        "pass",
        "untracked-parameter",
    ),
    **{
        f"a step gets its gradients {case}": (
            f"""
            for x in batches:
                opt.zero_grad()
                loss = net(x).sum()
                {line}
                opt.step()
            """,
            line + "\n    opt.step()",
            "# loss.backward()\n    opt.step()",
            "cut-graph",
        )
        for case, line in {
            "from a pass": "loss.backward(None)",
            "from unseen code": "differentiate(loss)",
            "by hand": "net[0].weight.grad = estimate()",
        }.items()
    },
    "a caller's object may keep a graph, unlike an environment made from a name": (
        """
        def train(env):
            for x in batches:
                scores = net(x)
                _, reward = env.step(scores.argmax().item())
                opt.zero_grad()
                (scores.sum() - reward).square().backward(retain_graph=True)
                opt.step()
        """,
        "def train(env):",
        "import gym\ndef train():\n    env = gym.make('CartPole-v1')",
        "retain-graph",
    ),
    "a library's error is a metric, and may be a number": (
        """
        import scoring
        total = 0
        for x, y in batches:
            scores = net(x)
            step(scores.sum())
            total += scoring.dice_error(scores, y)
        """,
        "dice_error",
        "dice_loss",
        "graph-accumulation",
    ),
    **{
        f"a pass that seems to lack its step {case}": (
            f"""
            head = nn.Linear(2, 1)
            head_opt = torch.optim.SGD(head.parameters(), lr=0.1)
            for x in batches:
                head_opt.zero_grad()
                head(x).sum().backward()
                {line}
                step(net(x).sum())
            """,
            line,
            "pass",
            "cut-graph",
        )
        for case, line in {
            "has one": "head_opt.step()",
            "is stepped by a library": "xm.optimizer_step(head_opt)",
            "is for its gradients": "print(head.weight.grad)",
            "is for their norm": "print(nn.utils.clip_grad_norm_(head.parameters(), 1))",
            "is switched off": "if False: head_opt.step()",
        }.items()
    },
    **{
        f"a loaded model {case}": (
            f"""
            if args.resume:
                net = {loaded}
            {line}
            for x in batches:
                step(net(x).sum())
            """,
            line,
            "",
            "cut-graph",
        )
        for case, (loaded, line) in {
            "gets a new optimizer": (
                "torch.load(p).to(d)",
                "opt = torch.optim.Adam(net.parameters())",
            ),
            "comes with its own": ("torch.load(p)['net']", "if args.both: opt = torch.load(p)"),
            "is put into the old one": (
                "torch.load(p)",
                "opt.param_groups[0]['params'] = list(net.parameters())",
            ),
        }.items()
    },
    **{
        f"a term's detach {case}": (
            f"""
            for _ in range(9):
                x, labels = torch.randn(2, 4, 2)
                out = net(x)
                extra_loss = {term}
                step(out.square().mean() + 0.1 * extra_loss)
            """,
            term,
            "nn.functional.mse_loss(out.detach(), labels)",
            "cut-graph",
        )
        for case, term in {
            "is for a warm-up": "nn.functional.mse_loss(out.detach() if warm else out, labels)",
            "is for what makes the other side": "nn.functional.mse_loss(out.detach(), x)",
            "leaves the target fixed": "nn.functional.mse_loss(net(x + 1), out.detach())",
        }.items()
    },
    "a flag that says whether the loss can be made a number": (
        """
        total = 0
        for x in batches:
            loss = criterion(net(x))
            step(loss)
            is_scalar = loss.dim() == 0
            total += loss.item() if is_scalar else loss
        """,
        "loss.dim() == 0",
        "args.scalar",
        "graph-accumulation",
    ),
    "a model's environment is given a number": (
        """
        class Agent(nn.Module):
            def __init__(self, env):
                super().__init__()
                self.env, self.actor = env, nn.Linear(2, 2)
            def play(self):
                rewards = []
                for x in batches:
                    scores = self.actor(x)
                    step(scores.sum())
                    reward = self.env.step(scores.argmax().item())
                    rewards.append(reward)
        agent = Agent(make_world())
        opt.add_param_group({"params": agent.parameters()})
        agent.play()
        """,
        "scores.argmax().item()",
        "scores",
        "graph-accumulation",
    ),
    "a setting is compared with an enumeration's values": (
        """
        import enum
        class Kind(enum.Enum):
            soft = "soft"
            hard = "hard"
        KIND = Kind.soft.value
        scores = net(first)
        for x in batches:
            if KIND == Kind.soft.value:
                scores = net(x)
            elif KIND == Kind.hard.value:
                scores = net(-x)
            scores = scores.exp()
            step(scores.sum())
        """,
        "KIND = Kind.soft.value",
        "KIND = 'neither'",
        "carried-state",
    ),
    "an index picks one of several agents": (
        """
        class Agent:
            def __init__(self):
                self.critic = nn.Linear(2, 1)
                self.opt = torch.optim.Adam(self.critic.parameters())
        agents = [Agent() for _ in range(count)]
        def update(index, x):
            with torch.enable_grad():
                loss = agents[index].critic(x).mean()
            agents[index].opt.zero_grad()
            loss.backward()
            agents[index].opt.step()
        """,
        "enable_grad",
        "no_grad",
        "cut-graph",
    ),
    "the agent that an index picks steps its critic too early": (
        """
        class Agent:
            def __init__(self):
                self.critic = nn.Linear(2, 1)
                self.opt = torch.optim.Adam(self.critic.parameters())
        agents = [Agent() for _ in range(count)]
        def update(index, other, x):
            value = agents[index].critic(net(x)).mean()
            agents[other].opt.zero_grad()
            agents[other].critic(x).mean().backward()
            agents[other].opt.step()
            step(value)
        """,
        "value = agents[index]",
        "value = agents[other]",
        "stale-graph",
    ),
}


@pytest.mark.parametrize(("code", "old", "new", "rule"), ON_TORCH.values(), ids=ON_TORCH)
def test_only_the_changed_code_is_reported(code, old, new, rule):
    assert_only_reported_when_changed(TORCH + textwrap.dedent(code), old, new, rule)
