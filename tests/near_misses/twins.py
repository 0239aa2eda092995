"""A small change to a fault can make its usual repair wrong, or make it no fault at all.

A twin is a fault that has a safe fix, a piece of its text, and what takes the place of that piece.
"""

import pytest

import autodiff_fix

NO_SAFE_FIX = (["unsafe"], [None])


def each_of(twins):
    return pytest.mark.parametrize("twin", twins.values(), ids=twins)


def safeties(code):
    result = autodiff_fix.check_code(code)
    assert not result.errors
    return [finding.fix and finding.fix.safety for finding in result.findings]


def changed(fault, old, new):
    assert safeties(fault) == ["safe"]
    assert fault.count(old) == 1
    return fault.replace(old, new)


def rules_in(code):
    result = autodiff_fix.check_code(code)
    assert not result.errors
    return [each.rule for each in result.findings]


def assert_only_reported_when_changed(code, old, new, rule):
    assert code.count(old) == 1
    assert rules_in(code) == []
    assert rule in rules_in(code.replace(old, new))
