"""The defined outcomes: tolerances, None, NaN, shapes and order."""

import math

import pytest

from autodiff_fix.verify.comparison import compare, has_evidence
from autodiff_fix.verify.observation import Observation, Sample, Series
from autodiff_fix.verify.probe.recording import condense, sample


def run(*parameters, dtype="float32"):
    """Each parameter is a list of its gradients, step by step."""
    series = tuple(
        Series(
            "parameter",
            f"`p{at}`",
            tuple(
                Sample("gradient", step, (len(it or ()),), dtype, sample(it, (), dtype)["values"])
                for step, it in enumerate(gradients, 1)
            ),
        )
        for at, gradients in enumerate(parameters)
    )
    return Observation(series, steps=len(parameters[0]), gradients_taken=len(parameters[0]))


@pytest.mark.parametrize(
    ("dtype", "passes", "fails"),
    [
        ("float64", 1e-8, 1e-6),
        ("float32", 1e-5, 1e-3),
        ("float16", 1e-3, 1e-2),
        ("bfloat16", 1e-2, 0.1),
    ],
)
def test_tolerance_follows_the_dtype(dtype, passes, fails):
    reference = run([[1.0, 0.0]], dtype=dtype)
    assert not compare(reference, run([[1.0, passes]], dtype=dtype)).difference
    assert compare(reference, run([[1.0, fails]], dtype=dtype)).difference


@pytest.mark.parametrize(
    ("expected", "got", "difference"),
    [
        (None, [0.0], ""),
        ([0.0], None, ""),
        ([0.5], None, "the gradient of `p0` is None at step 2"),
        (None, [0.5], "the gradient of `p0` should be None at step 2"),
        ([math.nan], [math.nan], ""),
        ([math.inf], [math.inf], ""),
        ([0.5], [math.nan], "the gradient of `p0` has nan in the place of 0.5 at step 2"),
        ([math.inf], [-math.inf], "the gradient of `p0` has -inf in the place of inf at step 2"),
        ([0.5], [0.5, 0.5], "the gradient of `p0` has shape (2,), not (1,) at step 2"),
        ([0.5], [0.75], "the gradient of `p0` differs by 0.25 at step 2"),
    ],
)
def test_outcome(expected, got, difference):
    assert compare(run([[1.0], expected]), run([[1.0], got])).difference == difference


def test_parameters_may_come_in_another_order():
    one, other = [[1.0], [2.0]], [[3.0], [4.0]]
    assert not compare(run(one, other), run(other, one)).difference
    assert compare(run(one, other), run(one, one)).difference


def test_missing_and_extra_training_are_differences():
    one, other = [[1.0], [2.0]], [[3.0, 3.0], [4.0, 4.0]]
    assert "never trained" in compare(run(one, other), run(one)).difference
    assert "not in the reference" in compare(run(one), run(one, other)).difference
    assert "ends at step 1, not 2" in compare(run(one), run(one[:1])).difference


def test_small_gradients_are_held_to_their_own_scale():
    assert compare(run([[1e-9]]), run([[2e-9]])).difference


@pytest.mark.parametrize("gradients", [[None], [[0.0]], [[math.nan]]])
def test_zero_none_and_nan_alone_are_no_evidence(gradients):
    assert not has_evidence(run(gradients))
    assert has_evidence(run([*gradients, [0.1]]))


def test_every_element_of_a_large_tensor_counts():
    np = pytest.importorskip("numpy")
    flat = np.zeros(1000)
    plain = condense(flat, np)
    assert len(plain) < 512
    for at in range(len(flat)):
        assert condense(np.eye(1, len(flat), at)[0], np) != plain
