"""Correct programs that look like faults to a recorder, or use what a hook could break.

Each follows its framework's `START`, and ends by printing the weights of `net`.
"""

TORCH_START = """\
import copy, io, math, pickle
import numpy as np, torch
from torch import nn
from torch.nn import functional as F
torch.manual_seed(0)
body, head, spare = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), nn.Linear(3, 1), nn.Linear(3, 1)
net = nn.ModuleList([body, head, spare])
opt = torch.optim.SGD(net.parameters(), lr=0.1)
data = torch.randn(12, 4, 3)
def update(loss):
    opt.zero_grad()
    loss.backward()
    opt.step()
"""
TORCH_END = "print('RESULT', [v for p in net.parameters() for v in p.flatten().tolist()])\n"

TORCH = {
    "frozen-three-ways": """
spare.requires_grad_(False)
for x in data:
    with torch.no_grad():
        features = body(x)
    update(head(features + body(x).detach() + spare(x)).square().mean())
""",
    "unused-head-that-is-logged": """
def forward(x):
    features = body(x)
    return head(features), spare(features).mean().item()
log = []
for x in data:
    out, extra = forward(x)
    log.append(extra + spare(x).detach().numpy().sum())
    update(out.square().mean())
""",
    "micro-batches": """
for at, x in enumerate(data):
    (head(body(x)).square().mean() / 3).backward()
    if at % 3 == 2:
        nn.utils.clip_grad_norm_(net.parameters(), 0.1)
        opt.step()
        opt.zero_grad(set_to_none=False)
""",
    "zeroed-by-hand": """
for at, x in enumerate(data):
    head(body(x)).square().mean().backward()
    opt.step()
    for weight in (*body.parameters(), *head.parameters()):
        if at % 2:
            weight.grad.data.zero_()
        else:
            weight.grad = None
""",
    "gradients-set-by-hand": """
weights = [*body.parameters(), *head.parameters()]
for weight in weights:
    weight.grad = torch.zeros_like(weight)
for x in data:
    for weight, slope in zip(weights, torch.autograd.grad(head(body(x)).sum(), weights)):
        weight.grad.copy_(slope)
    opt.step()
""",
    "gradients-copied-to-a-shared-model": """
local = copy.deepcopy(head)
for x in data:
    local.load_state_dict(head.state_dict())
    local.zero_grad()
    local(x).square().mean().backward()
    for mine, theirs in zip(local.parameters(), head.parameters()):
        theirs.grad = mine.grad
    opt.step()
""",
    "bad-batch-thrown-away": """
for at, x in enumerate(data):
    opt.zero_grad()
    head(body(x)).square().mean().backward()
    if at % 4 == 0:
        opt.zero_grad()
    opt.step()
""",
    "stable-log-sum-exp": """
for x in data:
    scores = head(body(x))
    top = scores.max().item()
    update(top + (scores - top).exp().sum().log())
""",
    "weights-from-numbers": """
for x in data:
    fit, size = head(body(x)).square().mean(), body(x).abs().mean()
    (slope,) = torch.autograd.grad(fit, head.weight, retain_graph=True)
    update(fit / fit.item() + slope.norm() * size + (size - size.detach()))
""",
    "moving-average-teacher": """
teacher = copy.deepcopy(body)
opt.add_param_group({"params": list(teacher.parameters())})
for x in data:
    with torch.no_grad():
        labels = teacher(x).argmax(1)
    update(F.cross_entropy(body(x), labels) + F.mse_loss(body(x), teacher(x).detach()))
    for slow, fast in zip(teacher.parameters(), body.parameters()):
        slow.data.lerp_(fast.data, 0.1)
""",
    "critic-clipped-and-alternated": """
critic_opt = torch.optim.SGD(head.parameters(), lr=0.1)
maker_opt = torch.optim.SGD(body.parameters(), lr=0.1)
for x in data:
    critic_opt.zero_grad()
    (head(body(x)).mean() - head(x).mean()).backward()
    critic_opt.step()
    head.weight.data.clamp_(-0.5, 0.5)
    maker_opt.zero_grad()
    (-head(body(x)).mean()).backward()
    maker_opt.step()
""",
    "warm-up-of-one-network": """
maker_opt = torch.optim.SGD(body.parameters(), lr=0.1)
for x in data:
    maker_opt.zero_grad()
    head.zero_grad()
    head(body(x).detach()).square().mean().backward()
    head.weight.data -= 0.1 * head.weight.grad
""",
    "two-tasks-on-one-trunk": """
opts = [torch.optim.SGD(each.parameters(), lr=0.1) for each in net]
for x in data:
    net.zero_grad()
    head(body(x)).square().mean().backward()
    opts[1].step()
    spare(body(x)).square().mean().backward()
    opts[2].step()
    opts[0].step()
""",
    "episode-kept-while-a-critic-trains": """
critic_opt = torch.optim.SGD(spare.parameters(), lr=0.1)
kept = []
for x in data:
    kept.append(head(body(x)).sum())
    critic_opt.zero_grad()
    spare(x).square().mean().backward()
    critic_opt.step()
update(torch.stack(kept).mean())
""",
    "window-of-the-last-losses": """
recent = []
for x in data:
    loss = head(x).square().mean()
    update(loss)
    recent = [*recent[-4:], loss]
""",
    "all-scripted": """
class Whole(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = body, head
    def forward(self, x):
        return self.head(self.body(x)).square().mean()
whole, x = torch.jit.script(Whole()), data[0]
for _ in range(4):
    update(whole(x))
""",
    "sum-over-an-epoch-then-one-pass": """
for epoch in range(3):
    total = 0
    for x in data:
        total = total + head(body(x)).square().mean()
    update(total)
""",
    "unrolled-with-outputs-kept": """
cell = nn.GRUCell(3, 3)
opt.add_param_group({"params": list(cell.parameters())})
state = torch.zeros(4, 3)
for window in range(4):
    outputs, gates = [], []
    for x in data:
        state = cell(x, state)
        outputs.append(state)
        gates.append(spare(state))
    update(head(outputs[-1]).square().mean())
    state = state.detach()
""",
    "attack-on-the-input": """
for x in data[:4]:
    x = x.clone().requires_grad_()
    for _ in range(3):
        head(body(x)).sum().backward()
        x.data += 0.01 * x.grad.sign()
        x.grad.zero_()
    update(head(body(x.detach())).square().mean())
""",
    "error-provoked-on-purpose": """
for x in data:
    loss = head(body(x)).square().mean()
    update(loss)
    try:
        loss.backward()
    except RuntimeError:
        pass
""",
    "closure": """
opt = torch.optim.LBFGS([*body.parameters(), *head.parameters()], max_iter=3)
def closure():
    opt.zero_grad()
    loss = head(body(data[0])).square().mean()
    loss.backward()
    return loss
for _ in range(3):
    opt.step(closure)
""",
    "checkpoints-and-a-custom-function": """
from torch.utils.checkpoint import checkpoint
class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return torch.from_numpy(x.detach().numpy().round(1))
    @staticmethod
    def backward(context, slope):
        return slope
for x in data:
    features = checkpoint(body, x.requires_grad_(), use_reentrant=True)
    out = checkpoint(head, Rounded.apply(features), use_reentrant=False)
    update(out.square().mean() + Rounded.apply(spare(x)).mean())
""",
    "function-transforms": """
from torch.func import functional_call, grad, jacrev, vmap
for x in data[:3]:
    loss = lambda weights, row: functional_call(head, weights, row).square().sum()
    slopes = vmap(grad(loss), (None, 0))(dict(head.named_parameters()), x)
    update(slopes["weight"].square().sum() + vmap(jacrev(body))(x).square().sum())
    torch.autograd.functional.hessian(lambda row: head(body(row)).sum(), x[0])
""",
    "attention-that-is-evaluated": """
encoder = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
opt.add_param_group({"params": list(encoder.parameters())})
for x in torch.randn(3, 2, 5, 16):
    with torch.no_grad():
        goal = encoder.eval()(x)
    update(F.mse_loss(head(encoder.train()(x)[..., :3]), 1000 * goal[..., :1]) / 1000)
""",
    "sparse-scaled-scripted-and-saved": """
table = nn.Embedding(5, 3, sparse=True)
opt.add_param_group({"params": list(table.parameters())})
scaler, scripted = torch.amp.GradScaler("cpu"), torch.jit.script(body)
schedule = torch.optim.lr_scheduler.StepLR(opt, 2)
for x in data:
    opt.zero_grad(set_to_none=False)
    with torch.autocast("cpu"):
        loss = head(scripted(x + table(torch.tensor([0, 1, 2, 2])))).square().mean()
    scaler.scale(loss).backward()
    scaler.step(opt), scaler.update(), schedule.step()
    with torch.inference_mode():
        torch.sort(head(x).relu_(), out=(torch.empty(0), torch.empty(0, dtype=torch.long)))
torch.save([net, opt.state_dict(), loss.detach()], io.BytesIO())
pickle.dumps(copy.deepcopy(opt))
""",
}

TENSORFLOW_START = """\
import random
import keras, numpy as np, tensorflow as tf
keras.utils.set_random_seed(0)
body, head, spare = (keras.layers.Dense(size, "tanh") for size in (3, 1, 1))
data = np.random.normal(size=(8, 4, 3)).astype("float32")
head(body(data[0])), spare(data[0])
net = [*body.weights, *head.weights, *spare.weights]
opt = keras.optimizers.SGD(0.1)
def update(tape, loss):
    opt.apply_gradients(zip(tape.gradient(loss, net), net))
"""
TENSORFLOW_END = "print('RESULT', [float(v) for w in net for v in np.ravel(w)])\n"

TENSORFLOW = {
    "frozen-unused-and-logged": """
for x in data:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(head(tf.stop_gradient(body(x))) ** 2)
        print(spare(x).numpy().mean(), float(loss))
    update(tape, loss)
""",
    "target-network-among-the-sources": """
for x in data:
    goal = 1 + 0.9 * spare(x)
    with tf.GradientTape() as tape:
        loss = keras.losses.Huber()(goal, head(body(x))) + tf.reduce_mean((goal - head(x)) ** 2)
    update(tape, loss)
""",
    "state-carried-past-a-reused-tape": """
tape, state, total = tf.GradientTape(), tf.zeros((4, 3)), 0.0
for x in data:
    with tape:
        state = body(x + state)
        total = total + tf.reduce_mean(head(state) ** 2)
    update(tape, total)
""",
    "a-few-traces-and-a-trace-counter": """
traces, epoch, note = 0, 0, "start"
@tf.function
def step(x):
    global traces
    traces += 1
    print(note, epoch)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(head(body(x)) ** 2)
    update(tape, loss)
for epoch in range(4):
    note = f"epoch {epoch}"
    for rows in (1, 2, 3, 4):
        step(data[epoch, :rows])
assert traces <= 5
""",
    "draws-that-are-meant": """
rng, dropout = np.random.default_rng(0), keras.layers.Dropout(0.5)
@tf.function
def step(x):
    print(rng.normal())
    table = np.random.default_rng(1).normal(size=3).astype("float32")
    noise = tf.random.normal([3], seed=random.randint(1, 99))
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(head(dropout(x + table + noise, training=True)) ** 2)
    update(tape, loss)
for x in data:
    step(x + rng.normal(size=3).astype("float32"))
""",
    "fit-with-a-schedule": """
class Scaled(keras.layers.Layer):
    def call(self, x):
        return x * self.scale
scaled = Scaled()
scaled.scale = tf.Variable(1.0, trainable=False)
model = keras.Sequential([body, scaled, keras.layers.Dropout(0.1), head])
model.compile(opt, "mse")
scale = scaled.scale
halve = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: scale.assign(scale / 2))
rates = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
model.fit(data[0], data[0, :, :1], 2, epochs=3, verbose=0, callbacks=[halve, rates])
""",
}
