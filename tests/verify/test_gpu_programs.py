"""Whole PyTorch programs that choose CUDA for themselves, through the command."""

import re
import shlex
import socket
import sys

import pytest

from command_line import run, save

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cuda")]

PYTHON = shlex.quote(sys.executable)
ON_GPU = "--device", "gpu", "--format", "json"
START = """\
import torch
from torch import nn
from torch.utils.data import DataLoader

torch.backends.cudnn.benchmark = True
loader = DataLoader(torch.randn(96, 3, 32, 32), 8, shuffle=True, num_workers=2, pin_memory=True)


def network(outputs):
    first = nn.Conv2d(3, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.Dropout(0.1)
    return nn.Sequential(*first, nn.Conv2d(64, outputs, 3, padding=1)).cuda()


"""
ADVERSARIES = f"""{START}\
gen, disc = network(3), network(1)
gen_opt = torch.optim.Adam(gen.parameters(), fused=True)
disc_opt = torch.optim.Adam(disc.parameters())
scaler = torch.amp.GradScaler("cuda", enabled=DTYPE is torch.float16)
for real in loader:
    real = real.cuda(non_blocking=True)
    gen_opt.zero_grad()
    with torch.autocast("cuda", DTYPE, enabled=DTYPE is not torch.float32):
        fake = gen(torch.randn_like(real))
        gen_loss = (disc(fake) - 1).square().mean()
    scaler.scale(gen_loss).backward()
    scaler.step(gen_opt)
    disc_opt.zero_grad()
    with torch.autocast("cuda", DTYPE, enabled=DTYPE is not torch.float32):
        disc_loss = (disc(real) - 1).square().mean() + disc(fake).square().mean()
    scaler.scale(disc_loss).backward()
    scaler.step(disc_opt)
    scaler.update()
"""
VALIDATION = f"""{START}\
net = network(3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for epoch in range(2):
    for x in loader:
        optimizer.zero_grad()
        net(x.cuda()).square().mean().backward()
        optimizer.step()
    total = 0
    for x in loader:
        total += net(x.cuda()).square().mean()
    print(f"{{total:.3f}}")
"""


@pytest.mark.parametrize("dtype", ["torch.float32", "torch.float16", "torch.bfloat16"])
def test_crash_is_recorded_repaired_and_confirmed(tmp_path, dtype):
    text = ADVERSARIES.replace("DTYPE", dtype)
    save(tmp_path, {"pyproject.toml": "", "main.py": text})
    done = run(tmp_path, "--run", f"{PYTHON} main.py", "--write", "--verify", *ON_GPU)
    assert done.status == 0, done.err
    [fixed] = done.json["fixed"]
    verification = fixed["verification"]
    assert (fixed["observed"], verification["verdict"]) == (True, "match")
    assert verification["device"] == "cuda:0"
    assert "disc(fake.detach()).square()" in (tmp_path / "main.py").read_text()


@pytest.mark.parametrize("dtype", ["torch.float32", "torch.float16", "torch.bfloat16"])
def test_wrong_repair_is_refuted(tmp_path, dtype):
    text = ADVERSARIES.replace("DTYPE", dtype)
    wrong = text.replace("disc(fake).square()", "disc(fake.detach() / 2).square()")
    save(tmp_path, {"before.py": text, "after.py": wrong})
    done = run(tmp_path, "verify", "before.py", "after.py", "--device", "gpu")
    assert done.status == 1, done.out + done.err


@pytest.mark.parametrize("flags", [["--verify"], ["--verify-command", f"{PYTHON} main.py"]])
def test_memory_is_the_allocators(tmp_path, flags):
    save(tmp_path, {"pyproject.toml": "", "main.py": VALIDATION})
    printed = run(tmp_path, *flags, "--device", "gpu").out
    assert "on cuda:0): match" in printed
    peaks = re.search(r"peak memory: (\S+) MB before, (\S+) MB after", printed).groups()
    before, after = (float(each.replace(",", "")) * 1e6 for each in peaks)
    # Each of the 12 batches keeps several activations of this size.
    activation = 8 * 64 * 32 * 32 * 4
    assert before - after > 12 * activation


def test_distributed_program_is_recorded(tmp_path):
    program = f"""{START}\
torch.distributed.init_process_group("nccl")
net = nn.parallel.DistributedDataParallel(network(3), device_ids=[0])
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
for x in loader:
    net(x.cuda()).square().mean().backward()
    optimizer.step()
"""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = f"{PYTHON} -m torch.distributed.run --nproc-per-node 1 --master-port {port}"
    save(tmp_path, {"pyproject.toml": "", "main.py": program})
    done = run(tmp_path, "--run", f"{launcher} main.py", *ON_GPU)
    found = [(each["rule"], each["observed"]) for each in done.json["findings"]]
    assert (done.status, found) == (1, [("cut-graph", True)]), done.err
