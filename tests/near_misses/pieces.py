"""What the tests of real code build their programs from."""

import pytest

IMPORTS = "import torch\nfrom torch import nn\n"
NETS = f"""{IMPORTS}
net, other = nn.Linear(2, 2), nn.Linear(2, 2)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
"""


def each_of(table):
    """A row has a fault's rule and code, and a piece of it with what makes the code right."""
    return pytest.mark.parametrize(("rule", "code", "old", "new"), table.values(), ids=table)


STEP = "    opt.zero_grad()\n    loss.backward()\n    opt.step()\n"
LOOP = "for x in batches:\n"
