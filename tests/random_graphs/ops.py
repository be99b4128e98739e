"""Random graphs of many ops, dtypes and shapes."""

import random

import numpy as np

import samediff
from samediff import SameDiff, math, nn
from samediff.graph.graph import toposort_nodes

FLOATS = ["float32"] * 5 + ["float64"] * 3 + ["float16", "bfloat16"]
OTHERS = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]
FIXED_SIZES = [0, 1, 1, 2, 3, 3, 4, 5, 7, 7, 16, 17, 33]
SEEN_SIZES = [0, 1, 2, 3, 5, 8, 19, 37]
EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
MAX_OPS = 20


def is_float(x):
    return x.dtype.name in EPSILON


class RandomGraph:
    """Up to MAX_OPS ops, some outputs, and the gradients of their weighted sum.

    Ops with jumps are given only values that every back end computes to the same bits, since
    elsewhere a last-digit difference could land on the other side of a jump.
    """

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        # One graph in four is large enough for threads to share its kernels.
        self.large = seed % 4 == 0
        self.sd = SameDiff()
        self.placeholders, self.weights, self.values = [], [], []
        self.exact = set()
        self.leaf(self.shape())
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps += [self.step_pairwise] * 3 + [self.step_reduce] * 2
        wanted = self.random.randint(1, MAX_OPS - 5)
        while len(self.sd.variables(kind="array")) < wanted:
            x = self.random.choice(self.values[-3:] if self.random.random() < 0.7 else self.values)
            self.random.choice(steps)(x)
        self.op_count = len(self.sd.variables(kind="array"))
        self.outputs = list({x.name: x for x in [self.values[-1], *self.some_values(2)]}.values())
        self.gradients = self.differentiate()

    def some_values(self, count):
        return [self.random.choice(self.values) for _ in range(count)]

    def differentiate(self):
        targets = [math.tanh(x * 0.125) for x in self.outputs if is_float(x)]
        wrt = [x for x in (*self.placeholders, *self.weights, *self.some_values(1)) if is_float(x)]
        # A gradient by a computed value that no target reads is refused.
        read = {x for node in toposort_nodes(y.tensor for y in targets) for x in node.inputs}
        wrt = [x for x in wrt if x.kind != "array" or x.tensor in read]
        return self.sd.grad(targets, wrt) if targets and wrt else ()

    def size(self):
        if self.random.random() < 0.4:
            return self.random.choice("mn")
        return self.random.choice(FIXED_SIZES)

    def shape(self):
        if self.large:
            return self.random.choice([("m", "n"), ("m", 389), (411, "n"), (3, "m", "n")])
        return tuple(self.size() for _ in range(self.random.randint(0, 4)))

    def data(self, dtype, shape):
        if dtype in EPSILON:
            return self.numbers.uniform(-2, 2, shape).astype(dtype)
        low = 0 if dtype[0] in "ub" else -3
        return self.numbers.integers(low, 2 if dtype == "bool" else 4, shape).astype(dtype)

    def leaf(self, shape, dtype=None):
        dtype = dtype or self.random.choice(FLOATS if self.random.random() < 0.8 else OTHERS)
        name = f"leaf{len(self.values)}"
        if all(isinstance(size, int) for size in shape) and self.random.random() < 0.4:
            trainable = dtype in EPSILON and self.random.random() < 0.5
            x = (self.sd.var if trainable else self.sd.constant)(name, self.data(dtype, shape))
            self.weights.append(x)
        else:
            x = self.sd.placeholder(name, dtype, shape)
            self.placeholders.append(x)
        return self.add(x)

    def add(self, result, *exact_if):
        if all(x is not False and x.name in self.exact for x in exact_if):
            self.exact.add(result.name)
        self.values.append(result)
        return result

    def partner(self, x):
        """A value, old or new, that broadcasts with x."""

        def fits(y):
            pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
            stretches = not self.large
            return all(b == 1 or (a == 1 and stretches) or a == b is not None for a, b in pairs)

        old = [y for y in self.values if fits(y) and y.ndim <= x.ndim]
        if old and self.random.random() < 0.6:
            return self.random.choice(old)
        kept = x.shape[self.random.randint(0, x.ndim) if self.random.random() < 0.4 else 0 :]
        shape = [1 if size is None or self.random.random() < 0.3 else size for size in kept]
        if not self.large and x.ndim < 4 and self.random.random() < 0.15:
            shape = [self.size(), *[1] * (x.ndim - len(shape)), *shape]
        return self.leaf(tuple(shape))

    def axes(self, x):
        return self.random.sample(range(x.ndim), self.random.randint(min(1, x.ndim), x.ndim))

    def step_pairwise(self, x):
        y = self.partner(x)
        smooth = [math.add, math.mul] + [math.sub, math.squared_difference] * (x.dtype != bool)
        jumping = [math.max, math.min, samediff.lt, samediff.eq]
        both_exact = {x.name, y.name} <= self.exact
        self.add(self.random.choice(smooth + jumping * both_exact)(x, y), x, y)

    def step_divide(self, x):
        y = self.partner(x)
        if y.name in self.exact and not is_float(y):
            self.add(math.divide_no_nan(x, y), x, y)
        else:
            self.add(x / (math.square(math.tanh(y)) + 1), False)

    def step_scalar(self, x):
        number = self.random.choice([2, 3, 0.5, 1.75])
        jumping = [math.floor_mod, math.floor_div, math.max] * (x.name in self.exact)
        self.add(self.random.choice([math.add, math.mul, math.div, *jumping])(x, number), x)

    def step_smooth(self, x):
        self.add(self.random.choice([math.tanh, math.erf, nn.sigmoid, nn.gelu])(x), False)

    def step_jump(self, x):
        if x.name in self.exact and x.dtype != bool:
            self.add(self.random.choice([math.abs, math.floor, math.sign, nn.relu])(x), x)

    def step_cast(self, x):
        self.add(x.astype(self.random.choice(FLOATS + OTHERS * (x.name in self.exact))), x)

    def step_where(self, x):
        y = self.partner(x)
        if x.name in self.exact:
            self.add(samediff.where(x > 0, x, y), x, y)

    def step_reduce(self, x):
        options = {"axis": self.axes(x), "keepdims": self.random.random() < 0.6}
        may_be_empty = any(not isinstance(size, int) or size == 0 for size in x.shape)
        if x.name in self.exact and self.random.random() < 0.3:
            extreme = self.random.choice([x.max, x.min])(**options)
            self.add(math.clip_by_value(extreme, 0, 3) if may_be_empty else extreme, x)
        elif may_be_empty or self.random.random() < 0.5:
            self.add(x.sum(**options) / (512 if self.large else 4), False)
        else:
            self.add(x.mean(**options), False)

    def step_normalise(self, x):
        if x.ndim and self.random.random() < 0.5:
            self.add(nn.layer_norm(x, axis=self.axes(x), epsilon=0.5), False)
        elif x.ndim:
            self.add(nn.softmax(math.tanh(x), self.axes(x)), False)

    def step_transpose(self, x):
        self.add(x.transpose(self.random.sample(range(x.ndim), x.ndim)), x)

    def step_reshape(self, x):
        if x.ndim < 4 and self.random.random() < 0.3:
            self.add(samediff.expand_dims(x, self.random.randint(0, x.ndim)), x)
        elif x.shape[-1:] in ((4,), (16,)):
            self.add(samediff.reshape(x, [samediff.shape(x)[:-1], 2, x.shape[-1] // 2]), x)
        else:
            self.add(samediff.flatten_2d(x, self.random.randint(0, x.ndim)), x)

    def step_slice(self, x):
        def piece():
            start, stop = (self.random.choice([None, None, None, 0, 1, 2, -1, -3]) for _ in "ab")
            return slice(start, stop, self.random.choice([1, 1, 1, -1, 2, -3]))

        self.add(
            x[tuple(piece() if self.random.random() < 0.6 else slice(None) for _ in x.shape)], x
        )

    def step_concat(self, x):
        if x.ndim and not self.large:
            y = math.tanh(x)
            self.add(samediff.concat([x, y], self.random.randrange(x.ndim)), False)

    def step_gather(self, x):
        fixed = [axis for axis, size in enumerate(x.shape) if isinstance(size, int) and size]
        if fixed:
            axis = self.random.choice(fixed)
            size = x.shape[axis]
            shape = self.random.choice([(), (5,), (2, 3)][: 2 if x.ndim > 3 else 3])
            self.add(samediff.gather(x, self.numbers.integers(-size, size, shape), axis), x)

    def step_matmul(self, x):
        if not x.ndim or not is_float(x):
            return
        if x.shape[-1] is None or (x.ndim > 1 and not self.large and self.random.random() < 0.3):
            if x.ndim > 1 and x.shape[-2] is not None:
                self.add(samediff.matmul(x, x, transpose_b=True) / 16, False)
            return
        flipped = self.random.random() < 0.3
        shape = (x.shape[-1], self.random.choice([1, 3, 16, 35, 70, "n"]))
        # A whole large matrix, flattened into one column, would grow to gigabytes.
        if self.large and x.shape[-1] == 1 and None in x.shape:
            shape = (1, 3)
        y = self.leaf(shape[::-1] if flipped else shape, x.dtype.name)
        self.add(samediff.matmul(x, y, transpose_b=flipped) / (32 if self.large else 4), False)

    def step_cumulate(self, x):
        if x.ndim:
            axis, reverse = self.random.randrange(x.ndim), self.random.random() < 0.5
            total = samediff.cumsum(x, axis, reverse=reverse)
            self.add(total / (512 if self.large else 4), False)

    def step_pad(self, x):
        if x.ndim and not self.large:
            widths = [(self.random.randint(0, 2), self.random.randint(0, 2)) for _ in x.shape]
            self.add(nn.pad(x, widths), x)

    def step_pool(self, x):
        if x.ndim == 3 and not self.large:
            options = {"stride": self.random.randint(1, 3), "padding": "same"}
            options["data_format"] = self.random.choice(["NCW", "NWC"])
            self.add(samediff.cnn.avg_pooling1d(x, self.random.randint(1, 3), **options), False)

    def step_branch(self, x):
        y = self.random.choice(self.values)
        if is_float(x) and y.name in self.exact:
            test = (y > 1).sum() % 2 == 0
            self.add(samediff.cond(test, lambda: math.tanh(x), lambda: x * x * 0.25), False)

    def step_loop(self, x):
        y = self.random.choice(self.values)
        if is_float(x) and y.name in self.exact:
            turns = (y > 1).sum() % 4
            step = lambda n, z: (n - 1, math.tanh(z * x + 0.5))  # noqa: E731
            self.add(samediff.while_loop(lambda n, z: n > 0, step, (turns, x))[1], False)

    def step_scan(self, x):
        def step(state, row):
            return math.tanh(state * 0.5 + row), state * row

        if is_float(x) and x.ndim and not self.large:
            start = samediff.zeros_like(x.sum(0))
            self.add(samediff.scan(step, start, x, reverse=self.random.random() < 0.5)[1], False)

    def feeds(self):
        """Arrays for the placeholders, with new symbolic sizes and assorted layouts."""
        choices = [301, 520, 1100] if self.large else SEEN_SIZES
        seen = {name: self.random.choice(choices) for name in "mn"}
        return [
            self.laid_out(self.data(x.dtype.name, [seen.get(size, size) for size in x.shape]))
            for x in self.placeholders
        ]

    def laid_out(self, array):
        if array.ndim == 0:
            return array
        layouts = [
            lambda: array,
            lambda: np.asfortranarray(array),
            lambda: np.flip(np.flip(array).copy()),
            lambda: np.repeat(array, 2, axis=-1)[..., ::2],
        ]
        return self.random.choice(layouts)()

    @property
    def epsilon(self):
        """The precision of the coarsest float in the graph."""
        return max(EPSILON.get(x.dtype.name, 0) for x in self.sd.variables())
