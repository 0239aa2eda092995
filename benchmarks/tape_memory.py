"""Memory of a Monte Carlo loop over 400 rounds: as repaired, and with `persistent=True`.

Run it with TensorFlow installed. It exits with 1 if the repaired loop's memory is not flat.
"""

from __future__ import annotations

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

MARKS = (20, 100, 200, 400)
FLAT_MB = 30
PROGRAM = f"""
import json

import psutil
import tensorflow as tf

rate, volatility = tf.Variable(0.03), tf.Variable(0.2)
with tf.GradientTape() as tape:
    curve = tf.exp(-rate * tf.linspace(0.0, 1.0, 200))

megabytes, payoffs, total = [], [], 0.0
for path in range(1, {MARKS[-1] + 1}):
    shocks = tf.random.stateless_normal((1000, 200), seed=(0, path))
    with tape:
        payoff = tf.reduce_mean(curve * tf.nn.softplus(tf.exp(volatility * shocks) - 1.0))
    greeks = tape.gradient(payoff, [rate, volatility])
    payoffs.append(payoff)
    total += sum(float(each) for each in greeks)
    if path in {MARKS}:
        megabytes.append(psutil.Process().memory_info().rss / 1e6)
print(json.dumps([megabytes, total]))
"""


def measure(script: Path) -> tuple[list[float], float]:
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    megabytes, total = json.loads(done.stdout.splitlines()[-1])
    return [each - megabytes[0] for each in megabytes], total


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        repaired, persistent = Path(folder, "repaired.py"), Path(folder, "persistent.py")
        repaired.write_text(PROGRAM)
        persistent.write_text(PROGRAM.replace("GradientTape()", "GradientTape(persistent=True)"))
        command = [sys.executable, "-m", "autodiff_fix_cli", repaired, "--write"]
        subprocess.run(command, capture_output=True, check=True)
        results = {path.stem: measure(path) for path in (repaired, persistent)}
    print(f"MB gained since round {MARKS[0]}, at rounds {MARKS[1:]}; sum of the gradients")
    for name, (growth, total) in results.items():
        print(f"{name:<12}", *(f"{each:8.0f}" for each in growth[1:]), f"{total:14.4f}")
    (growth, total), (_, expected) = results.values()
    return 0 if max(growth) < FLAT_MB and math.isclose(total, expected, rel_tol=1e-4) else 1


if __name__ == "__main__":
    sys.exit(main())
