"""Every row of the op table under `vmap` and in forward mode."""

import numpy as np
import pytest
from op_cases import CASES
from op_cases.running import as_tuple, build, is_differentiable, map_inputs

import samediff
from samediff import SameDiff
from samediff.primitives.catalogue import every_primitive


def inputs_of(case):
    found = []
    map_inputs(case.args, found.append)
    return found


def as_function(case):
    def function(*inputs):
        each = iter(inputs)
        args = map_inputs(case.args, lambda _: next(each))
        return as_tuple(samediff.execute(case.op, *args, **case.kwargs))

    return function


def is_random(case):
    return "seed" in samediff.get_op(case.op).parameters.roles


def examples_of(x):
    """Three examples that are valid where x is: floats are scaled a little."""
    return np.stack([x * (1 - step / 64) if x.dtype.kind in "fc" else x for step in range(3)])


@pytest.mark.parametrize("case", list(filter(inputs_of, CASES)), ids=str)
@pytest.mark.sampled(2)
def test_vmap_equals_a_loop(case):
    """All inputs are mapped, and then each alone. The loop is a scan, which draws alike."""
    function, arrays = as_function(case), inputs_of(case)
    sd = SameDiff(backend="reference")
    choices = [range(len(arrays)), *([i] for i in range(len(arrays)) if len(arrays) > 1)]
    stacks = [sd.constant(f"stack{i}", examples_of(x)) for i, x in enumerate(arrays)]
    shared = [sd.constant(f"shared{i}", x) for i, x in enumerate(arrays)]
    got, want = [], []
    for mapped in choices[:4]:

        def example(*rows, mapped=mapped):
            own = dict(zip(mapped, rows, strict=True))
            return function(*(own.get(i, x) for i, x in enumerate(shared)))

        xs = [stacks[i] for i in mapped]
        got += samediff.vmap(example)(*xs)
        want += sd.scan(lambda _, rows, example=example: ((), example(*rows)), (), xs)[1]
    results = sd.function([], [*got, *want])()
    for a, b in zip(results[: len(got)], results[len(got) :], strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if not is_random(case):
            np.testing.assert_allclose(a, b, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("case", list(filter(is_differentiable, CASES)), ids=str)
@pytest.mark.sampled(2)
def test_forward_mode_and_batched_derivatives_agree_with_reverse_mode(case):
    """u . (J v) is the same from a JVP, a VJP, the Jacobian, and a VJP through `vmap`."""
    numbers = np.random.default_rng(1)
    sd, feeds, outputs = build(case, lambda x: x.shape)
    wrt = [x for x in feeds if x.dtype == float]
    v = [numbers.uniform(-1, 1, x.shape) for x in wrt]
    u = numbers.uniform(0.5, 1.5, np.shape(as_tuple(case.expected(*case.args))[0]))

    def along_v(arrays, weights=1.0):
        return sum((x * each * weights).sum() for x, each in zip(arrays, v, strict=True))

    y = outputs[0]
    rows = [samediff.tensor_mmul(u, x, u.ndim) for x in sd.jacobian(y, wrt)]
    found = [along_v(sd.grad(y * u, wrt)), (sd.jvp(y, wrt, v) * u).sum(), along_v(rows)]
    if not is_random(case):
        pairs = [np.stack([x, x]) if x.dtype == float else x for x in feeds]
        in_axes = [0 if x.dtype == float else None for x in feeds]
        both = samediff.vmap(as_function(case), in_axes)(*pairs)[0]
        found.append(along_v(sd.grad(both * u, wrt), 0.5))
    reverse, *others = sd.function(list(feeds), found, backend="reference")(*feeds.values())
    np.testing.assert_allclose(others, reverse, rtol=1e-9, atol=1e-11)


def primitives_lacking(has_rule):
    listed = every_primitive().items()
    return {name for name, x in listed if x.role not in ("source", "control") and not has_rule(x)}


MADE_BY_THE_COMPILER = {
    "contract",
    "concat_in_place",
    "concat_part",
    "copy",
    "interleave",
    "reduce_windows",
    "rescale",
}
# Each choice of these depends on the ones before.
SEQUENTIAL = {"non_max_suppression", "soft_non_max_suppression", "row_order"}


def test_only_the_listed_primitives_lack_a_batching_rule():
    """`vmap` loops over the sequential ones, and vectorises a custom VJP's own rule."""
    lacking = primitives_lacking(lambda x: x.batching)
    assert lacking - MADE_BY_THE_COMPILER == {*SEQUENTIAL, "custom_vjp"}


def test_only_the_listed_primitives_lack_a_forward_rule():
    """Their results are discrete, or else each get a custom VJP."""
    discrete = {"argsort", "descend", "format_numbers", "is_in", "look_up", "parse_numbers"}
    wrapped = {"eig", "eigh", "log_determinant", "lu", "qr", "sort", "svd"}
    lacking = primitives_lacking(lambda x: x.jvp or x.vjp) - MADE_BY_THE_COMPILER
    assert lacking == SEQUENTIAL | discrete | wrapped
