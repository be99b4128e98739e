"""Random products of quantised operands give what the reference back end does, with gradients."""

import os

import numpy as np
import pytest
from guard_pages import SIDES, guard_pages
from numpy.testing import assert_allclose

import samediff
from samediff import SameDiff, cnn, nn

SEEDS = range(*map(int, os.environ.get("SAMEDIFF_TEST_SEEDS", "0:14").split(":")))


class Operands:
    def __init__(self, seed):
        self.random, self.sd, self.feeds = np.random.default_rng(seed), SameDiff(), {}
        self.floats = []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def size(self):
        return self.pick(1, 2, 3, 4, 8, 13, 20, 70)

    def tensor(self, array, is_fed):
        name = f"t{len(list(self.sd))}"
        if not is_fed:
            return self.sd.constant(name, array)
        self.feeds[name] = array
        is_open = array.ndim > 1 and self.pick(True, False)
        return self.sd.placeholder(
            name, array.dtype, (None, *array.shape[1:]) if is_open else array.shape
        )

    def operand(self, *shape, is_fed):
        kind = self.pick("uint8", "int8", "int8", "rounded", "float16", "float32", "blocks")
        numbers = self.random.standard_normal(shape, np.float32)
        if kind in ("rounded", "float16", "float32"):
            x = self.tensor(numbers.astype(kind.replace("rounded", "float32")), is_fed)
            self.floats += [x] * (is_fed and kind != "float16")
            if kind != "rounded":
                return x.astype("float32")
            dtype, zero = self.pick(("uint8", 99), ("int8", -3), ("uint8", 0))
            return nn.dequantize_linear(nn.quantize_linear(x, 0.03, zero, dtype=dtype), 0.03, zero)
        if kind == "blocks":
            rows, blocks = int(np.prod(shape[:-1])), -(-shape[-1] // 16)
            codes = self.tensor(self.random.integers(0, 256, (rows, blocks, 8), "uint8"), is_fed)
            scales = self.random.random((rows, blocks), np.float32) / 4
            return nn.dequantize_n_bits(codes, scales, columns=shape[-1], block_size=16).reshape(
                shape
            )
        axis = self.pick(None, 0, len(shape) - 1)
        each, limits = () if axis is None else (shape[axis],), np.iinfo(kind)
        codes, zero = (
            self.random.integers(limits.min, limits.max + 1, x, kind) for x in (shape, each)
        )
        scale = np.asarray(self.random.uniform(0.005, 0.02, each), "float32")
        parameters = [
            self.tensor(np.asarray(x), self.pick(True, False, False)) for x in (scale, zero)
        ]
        return nn.dequantize_linear(
            self.tensor(codes, is_fed), *parameters[: self.pick(1, 2)], axis=axis
        )

    def matmul(self):
        m, k, n, batch = self.size(), self.size(), self.size(), self.pick((), (), (2,), (2, 3))
        flips = self.pick(False, False, True), self.pick(True, False)
        a = self.operand(
            *batch, *((k, m) if flips[0] else (m, k)), is_fed=self.pick(True, True, False)
        )
        own = self.pick((), batch)
        b = self.operand(
            *own, *((n, k) if flips[1] else (k, n)), is_fed=self.pick(True, False, False)
        )
        y = samediff.matmul(a, b, transpose_a=flips[0], transpose_b=flips[1])
        return y + self.operand(n, is_fed=False) if self.pick(True, False) else y

    def convolution(self):
        rank, groups = self.pick(1, 2), self.pick(1, 1, 2, 9)
        inputs, outputs = self.pick(1, 1, 3, 4), self.pick(1, 1, 5, 18)
        kernel, image = (self.pick(1, 2, 3),) * rank, (self.pick(5, 9),) * rank
        layout = self.pick("NC{}", "N{}C").format("HW"[-rank:])
        shape = (2, inputs * groups, *image) if layout[1] == "C" else (2, *image, inputs * groups)
        x = self.operand(*shape, is_fed=True)
        w = self.operand(outputs * groups, inputs, *kernel, is_fed=self.pick(True, False, False))
        steps = self.tensor(self.random.integers(-999, 999, outputs * groups, "int32"), False)
        return (cnn.conv1d, cnn.conv2d)[rank - 1](
            x,
            w,
            self.pick(None, nn.dequantize_linear(steps, 0.001)),
            stride=self.pick(1, 2),
            dilation=self.pick(1, 2),
            padding=self.pick("same", "valid"),
            groups=groups,
            data_format=layout,
            weights_format="OI" + "HW"[-rank:],
        )

    def look_up(self):
        table = self.operand(rows := self.size(), self.size(), is_fed=False)
        return table[self.tensor(self.random.integers(-rows, rows, (2, 3)), True)] @ table.T


@pytest.mark.parametrize("seed", SEEDS)
def test_random_products(seed):
    made = Operands(seed)
    y = made.pick(made.matmul, made.matmul, made.convolution, made.convolution, made.look_up)()
    wanted = [
        y,
        nn.quantize_linear(y, 0.11, 100),
        *(made.sd.grad(np.sin(y).sum(), x) for x in made.floats),
    ]
    wanted = wanted[made.pick(0, 1) :]
    expected = made.sd.output(made.feeds, wanted, backend="reference").values()
    with guard_pages(made.pick(*SIDES)):
        found = made.sd.output(made.feeds, wanted, backend="cpu").values()
    for got, want in zip(found, expected, strict=True):
        is_rounded = want.dtype == "uint8"
        slack = 1 if is_rounded else 2e-4 * (1 + abs(want).max())
        assert_allclose(got.astype(float), want.astype(float), 0, slack, strict=True)
        assert not is_rounded or (got != want).sum() <= 2 + want.size / 20
