"""Rules are records, the order of asking them changes nothing, and a refusal has its reason."""

import importlib
from dataclasses import replace
from pathlib import Path

import pytest

import autodiff_fix
from analysis.dumps import facts_of
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_of
from autodiff_fix.rules import catalogue, rule_modules, rules_for
from autodiff_fix.rules.checking import faults_in, finding_of
from autodiff_fix.rules.joining import joined
from command_line import run, save

FIXTURES = Path(__file__).parents[2] / "fixtures"
UNNAMED_OPTIMIZERS = """
    def step(gen, disc, first, second, real, noise):
        fake = gen(noise)
        first.zero_grad()
        loss(disc(fake)).backward()
        first.step()
        second.zero_grad()
        (loss(disc(real)) + loss(disc(fake))).backward()
        second.step()
"""


@pytest.mark.parametrize("name", rule_modules())
def test_a_record_agrees_with_its_place(name):
    rule = catalogue()[name]
    for module in rule_modules()[name]:
        part = importlib.import_module(module).RULE
        assert module == f"autodiff_fix.rules.{part.framework}.{name.replace('-', '_')}"
        assert (part.name, part.summary, part.concern) == (name, rule.summary, rule.concern)
    assert set(rule.yields_to) <= catalogue().keys() - {name}


@pytest.mark.parametrize("name", rule_modules())
def test_the_order_of_asking_changes_no_finding(name):
    def findings(code, order):
        rules = {each: catalogue()[each] for each in order}
        facts = facts_of(code)
        return {finding_of(facts, *each) for each in faults_in(facts, rules)}

    programs = [each.read_text("utf-8") for each in FIXTURES.glob(f"{name}/*/before/main.py")]
    found = [findings(code, catalogue()) for code in programs]
    assert any(found)
    assert found == [findings(code, reversed(catalogue())) for code in programs]


def test_the_parts_of_a_rule_share_a_page_and_keep_their_frameworks():
    one = replace(catalogue()["tape-reuse"], page="Twice.\n\n## A\n\nTapes.")
    other = replace(catalogue()["second-backward"], page="Twice.\n\n## B\n\nGraphs.", yields_to=())
    rule = joined([one, other])
    assert rule.doc == "Twice.\n\n## A\n\nTapes.\n\n## B\n\nGraphs."
    facts = facts_of(UNNAMED_OPTIMIZERS)
    faults = rule.check(facts, set())
    assert {finding_of(facts, rule, each).framework for each in faults} == {"torch"}


def test_the_passes_do_not_change_the_weights():
    facts = facts_of(UNNAMED_OPTIMIZERS)
    before = {optimizer: set(each) for optimizer, each in weights_of(facts).guessed.items()}
    assert (len(before), len(passes_of(facts))) == (2, 4)
    assert weights_of(facts).guessed == before


def test_a_repair_that_declines_says_why(tmp_path):
    code = """\
import torch
loss = torch.nn.Linear(2, 1)(x).pow(2).sum()
loss.backward(*[])
loss.backward()
"""
    reason = "There is no automatic fix: the first pass takes arguments that are not written out."
    (finding,) = autodiff_fix.check_code(code).findings
    assert finding.fix is None
    assert finding.advice.endswith(f"again for `loss`. {reason}")
    assert reason in run(save(tmp_path, {"a.py": code})).out


@pytest.mark.parametrize(
    ("code", "are_asked"),
    [
        (UNNAMED_OPTIMIZERS, False),
        ("import keras", True),
        ("with tf.GradientTape() as tape: y = net(x)", True),
        ("@tf.function\ndef step(x): return x\nstep(1)", True),
    ],
)
def test_the_rules_of_tensorflow_are_asked_only_where_it_shows(code, are_asked):
    rules = rules_for(facts_of(code))
    assert ("tape-reuse" in rules) == are_asked
    assert {"second-backward", "untracked-parameter"} <= rules.keys()
