"""Runs the real command, in this process or in another, and holds the faulty samples."""

import contextlib
import io
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from autodiff_fix_cli.main import main

COMMAND = (sys.executable, "-m", "autodiff_fix_cli")

# Its fix changes the middle of one line.
GAN = """\
import torch


def step(gen, disc, gen_opt, disc_opt, bce, real, noise, ones, labels):
    fake = gen(noise)
    gen_opt.zero_grad()
    gen_loss = bce(disc(fake), ones)
    gen_loss.backward()
    gen_opt.step()
    disc_opt.zero_grad()
    disc_loss = bce(disc(torch.cat([real, fake])), labels)
    disc_loss.backward()
    disc_opt.step()
"""
GAN_FIXED = GAN.replace("[real, fake]", "[real, fake.detach()]")

# Its fix also adds a line.
TAPE = """\
import tensorflow as tf


def step(model, optimizer, x):
    with tf.GradientTape() as tape:
        y = model(x)
        losses = [tf.reduce_sum(y), tf.reduce_sum(y * y)]
    grads = [tape.gradient(loss, model.trainable_variables) for loss in losses]
    optimizer.apply_gradients(zip(grads[0], model.trainable_variables))
"""
TAPE_FIXED = TAPE.replace("Tape()", "Tape(persistent=True)").replace(
    "in losses]\n", "in losses]\n    del tape\n"
)


@dataclass(frozen=True)
class Done:
    status: int
    stdout: bytes
    err: str

    @property
    def out(self):
        return self.stdout.decode().replace("\r\n", "\n")

    @property
    def json(self):
        return json.loads(self.stdout)


class _Stream(io.TextIOWrapper):
    def __init__(self, data=b"", terminal=False):
        super().__init__(io.BytesIO(data), encoding="utf-8", errors="backslashreplace")
        self.isatty = lambda: terminal

    def value(self):
        self.flush()
        return self.buffer.getvalue()


def run(cwd, *arguments, stdin=b"", terminal=False):
    out, err = _Stream(terminal=terminal), _Stream(terminal=terminal)
    streams = mock.patch.multiple(sys, stdin=_Stream(stdin), stdout=out, stderr=err)
    with contextlib.chdir(cwd), streams:
        status = main([str(argument) for argument in arguments])
    return Done(status, out.value(), err.value().decode())


def found(cwd, *arguments):
    """The path of each finding."""
    return [each["path"] for each in run(cwd, *arguments, "--format", "json").json["findings"]]


def save(root: Path, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def git_apply(cwd, patch):
    subprocess.run(["git", "-c", "core.autocrlf=false", "apply"], cwd=cwd, input=patch, check=True)


def notebook(*cells, as_string=False, indent=1, ensure_ascii=False, **metadata):
    """The JSON of a notebook. A cell is code, or a dict that is taken as it is."""

    def code_cell(code):
        return {
            "cell_type": "code",
            "metadata": {"source": "a decoy"},
            "outputs": [{"output_type": "stream", "text": ["é [real, fake]\n"]}],
            "source": code if as_string else io.StringIO(code, newline="\n").readlines(),
        }

    document = {
        "cells": [cell if isinstance(cell, dict) else code_cell(cell) for cell in cells],
        "metadata": metadata,
        "nbformat": 4,
    }
    return json.dumps(document, indent=indent, ensure_ascii=ensure_ascii).encode() + b"\n"
