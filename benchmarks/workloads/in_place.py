"""Loops and steps that touch a small part of a large array. Each peer is `jax.jit`, donating."""

import functools

import numpy as np

from workloads.base import Workload, graph_function, jax_call

ROWS, WIDTH = 2000, 256
UNKNOWNS = 20_000
VOCABULARY, FEATURES, LOOK_UPS = 500_000, 64, 1024
LEARNING_RATE = 100.0


def row_inputs(rows=ROWS):
    return (np.random.default_rng(0).standard_normal((rows, WIDTH), np.float32) / 4,)


def fed_back(function, state):
    """Each call is given the last one's result, to write over."""

    def call():
        nonlocal state
        results = function(state)
        (state,) = results
        return results

    return call


def write_row(i, x):
    return x.at[i].set(x[i - 1] * 0.5 + 1)


def row_writing_samediff(x):
    from samediff import SameDiff

    sd = SameDiff(backend="cpu")
    fed = sd.placeholder("x", x.dtype, x.shape)
    _, last = sd.while_loop(
        lambda i, _: i < len(x), lambda i, y: (i + 1, write_row(i, y)), (0, fed)
    )
    return fed_back(sd.function([fed], [last], donate=[fed]), x.copy())


def row_writing_jax(x, *, spelling):
    import jax
    from jax import lax

    def write_slice(i, y):
        row = lax.dynamic_index_in_dim(y, i - 1) * 0.5 + 1
        return lax.dynamic_update_slice_in_dim(y, row, i, 0)

    def while_loop(y):
        step = lambda carry: (carry[0] + 1, write_row(*carry))  # noqa: E731
        return lax.while_loop(lambda carry: carry[0] < len(x), step, (0, y))[1]

    loop = {
        "fori_loop": functools.partial(lax.fori_loop, 0, len(x), write_row),
        "while_loop": while_loop,
        "dynamic_update_slice": functools.partial(lax.fori_loop, 0, len(x), write_slice),
    }[spelling]
    compiled = jax.jit(lambda y: [loop(y)], donate_argnums=0)
    return fed_back(lambda y: jax.block_until_ready(compiled(y)), jax.numpy.array(x))


def row_reading_samediff(x):
    def build(sd, fed):
        step = lambda i, state: (i + 1, np.tanh(state + fed[i]))  # noqa: E731
        _, last = sd.while_loop(lambda i, _: i < len(x), step, (0, np.zeros(WIDTH, x.dtype)))
        return [sd.grad(last.sum(), fed)]

    return graph_function([x], build)


def row_reading_jax(x, *, spelling):
    """JAX cannot differentiate a while loop. Its `scan` is handed the rows, and indexes nothing."""
    import jax
    from jax import lax

    def total(x, tanh=jax.numpy.tanh):
        start = jax.numpy.zeros(WIDTH, x.dtype)
        if spelling == "scan":
            return lax.scan(lambda state, row: (tanh(state + row), None), start, x)[0].sum()
        return lax.fori_loop(0, len(x), lambda i, state: tanh(state + x[i]), start).sum()

    return jax_call(lambda x: [jax.grad(total)(x)], [x], donate=True)


def tridiagonal_inputs(unknowns=UNKNOWNS):
    """The lower, main and upper diagonals of a dominant matrix, and a right-hand side."""
    lower, main, upper, right = np.random.default_rng(0).uniform(-1, 1, (4, unknowns))
    return lower, main + 4, upper, right


def solve_by_updates(fori_loop, lower, main, upper, right):
    """The Thomas algorithm as textbooks have it, on arrays that it overwrites."""
    count = main.shape[0]

    def eliminate(i, state):
        main, right = state
        factor = lower[i] / main[i - 1]
        return main.at[i].add(-factor * upper[i - 1]), right.at[i].add(-factor * right[i - 1])

    def substitute(turn, x):
        i = count - 1 - turn
        return x.at[i].set((x[i] - upper[i] * x[i + 1]) / pivots[i])

    pivots, right = fori_loop(1, count, eliminate, (main, right))
    return fori_loop(1, count, substitute, right.at[-1].set(right[-1] / pivots[-1]))


def solve_by_scans(scan, lower, main, upper, right):
    def eliminate(last, row):
        below, diagonal, above, value = row
        pivot = diagonal - below * last[0]
        return ((above / pivot, (value - below * last[1]) / pivot),) * 2

    def substitute(following, row):
        return (row[1] - row[0] * following,) * 2

    zero = np.float64(0)
    _, reduced = scan(eliminate, (zero, zero), (lower, main, upper, right))
    return scan(substitute, zero, reduced, reverse=True)[1]


def tridiagonal_samediff(*arrays):
    def build(sd, *system):
        def fori_loop(start, stop, body, first):
            step = lambda i, state: (i + 1, body(i, state))  # noqa: E731
            return sd.while_loop(lambda i, _: i < stop, step, (start, first))[1]

        x = solve_by_updates(fori_loop, *system)
        return [x, *sd.grad((x * x).sum(), system)]

    return graph_function(arrays, build)


def tridiagonal_jax(*arrays, spelling):
    import jax

    def with_gradients(*system):
        if spelling == "scan":
            solve = functools.partial(solve_by_scans, jax.lax.scan)
        else:
            solve = functools.partial(solve_by_updates, jax.lax.fori_loop)
        x, pull_back = jax.vjp(solve, *system)
        return [x, *pull_back(2 * x)]

    return jax_call(with_gradients, arrays, donate=True)


def embedding_inputs():
    numbers = np.random.default_rng(0)
    table = numbers.standard_normal((VOCABULARY, FEATURES), np.float32)
    targets = numbers.standard_normal((LOOK_UPS, FEATURES), np.float32)
    return table, numbers.integers(0, VOCABULARY, LOOK_UPS, np.int32), targets


def embedding_samediff(table, ids, targets):
    from samediff import SameDiff
    from samediff.training import Sgd

    sd, batch = SameDiff(backend="cpu"), {"ids": ids, "targets": targets}
    fed_ids, fed_targets = (sd.placeholder(name, x.dtype, x.shape) for name, x in batch.items())
    loss = ((sd.var("table", table)[fed_ids] - fed_targets) ** 2).mean()
    step = sd.train_step(loss=loss, updater=Sgd(LEARNING_RATE))
    return lambda: [np.float32(step(batch))]


def embedding_jax(*arrays, spelling):
    import jax

    def loss_of(rows, targets):
        return ((rows - targets) ** 2).mean()

    def step(table, ids, targets):
        if spelling == "rows":
            loss, slope = jax.value_and_grad(loss_of)(table[ids], targets)
            return table.at[ids].add(-LEARNING_RATE * slope), loss
        loss, slope = jax.value_and_grad(lambda x: loss_of(x[ids], targets))(table)
        return table - LEARNING_RATE * slope, loss

    compiled, (table, *batch) = jax.jit(step, donate_argnums=0), map(jax.numpy.array, arrays)

    def call():
        nonlocal table
        table, loss = jax.block_until_ready(compiled(table, *batch))
        return [loss]

    return call


def _contenders(ours, theirs, *spellings):
    peers = {f"jax.jit, {x}": functools.partial(theirs, spelling=x) for x in spellings}
    return {"samediff": ours, **peers}


WORKLOADS = {
    "a loop that writes the rows of 2,000 x 256": Workload(
        row_inputs,
        _contenders(
            row_writing_samediff, row_writing_jax, "fori_loop", "while_loop", "dynamic_update_slice"
        ),
        1,
        1e-6,
        bytes=4 * ROWS * WIDTH,
    ),
    "gradient of a loop that reads the rows of 2,000 x 256": Workload(
        row_inputs,
        _contenders(row_reading_samediff, row_reading_jax, "fori_loop", "scan"),
        1,
        1e-4,
        bytes=2 * 4 * ROWS * WIDTH,
    ),
    "tridiagonal sweep of 20,000 and its gradients": Workload(
        tridiagonal_inputs,
        _contenders(tridiagonal_samediff, tridiagonal_jax, "fori_loop", "scan"),
        1,
        1e-12,
        bytes=9 * 8 * UNKNOWNS,
    ),
    "SGD step, 1,024 look-ups in an embedding of 500,000 x 64": Workload(
        embedding_inputs,
        _contenders(embedding_samediff, embedding_jax, "whole table", "rows"),
        1,
        1e-5,
        bytes=3 * 4 * LOOK_UPS * FEATURES,
    ),
}
