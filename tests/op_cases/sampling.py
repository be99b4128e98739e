"""Random ops with a seed, against draws from a Threefry of this module's own."""

import math

import numpy as np
from scipy import special, stats

from op_cases.case import Case, positive, uniform

SEED = 7
SEEDED = {"seed": SEED}


def threefry(key, counter):
    """Threefry-2x32-20 on Python integers, low word first."""
    mask = 2**32 - 1
    keys = [key & mask, key >> 32, (key & mask) ^ (key >> 32) ^ 0x1BD11BDA]
    x, y = (counter + keys[0]) & mask, ((counter >> 32) + keys[1]) & mask
    for number in range(20):
        rotation = [13, 15, 26, 6, 17, 29, 16, 24][number % 8]
        x = (x + y) & mask
        y = ((y << rotation | y >> 32 - rotation) & mask) ^ x
        if number % 4 == 3:
            n = number // 4 + 1
            x, y = (x + keys[n % 3]) & mask, (y + keys[(n + 1) % 3] + n) & mask
    return x | y << 32


def bits(count, stream=0):
    return [threefry(threefry(SEED, stream), i) for i in range(count)]


def unit(*like, stream=0, odd=0):
    shape = np.broadcast_shapes(*map(np.shape, like))
    return np.reshape([(x >> 11 | odd) / 2**53 for x in bits(math.prod(shape), stream)], shape)


def below(counts):
    pairs = zip(counts, bits(len(counts)), bits(len(counts), 1), strict=True)
    return [count * (leading << 64 | trailing) >> 128 for count, leading, trailing in pairs]


def normal(mean, stddev):
    radius = np.sqrt(-2 * np.log(unit(mean, stddev, odd=1)))
    return mean + stddev * radius * np.cos(2 * np.pi * unit(mean, stddev, stream=1))


def truncated(mean, stddev):
    return mean + stddev * stats.truncnorm.ppf(unit(mean, stddev, odd=1), -2, 2)


def categorical(logits):
    totals = np.cumsum(special.softmax(logits, -1), -1)
    return np.sum(totals <= unit(logits[..., 0])[..., None], -1)


MOMENTS = (uniform(2, 1), uniform(3, low=0.3, high=1))
CHANCES = uniform(2, 3, low=0.1, high=0.5)

CASES = [
    Case(
        "distribution_uniform",
        (uniform(2, 1), positive(3) + 2),
        lambda low, high: low + (high - low) * unit(low, high),
        SEEDED,
    ),
    Case("distribution_gaussian", MOMENTS, normal, SEEDED),
    Case("distribution_lognormal", MOMENTS, lambda *x: np.exp(normal(*x)), SEEDED),
    Case("distribution_truncated", MOMENTS, truncated, SEEDED),
    Case("random_exponential", (positive(2, 3),), lambda x: -np.log(unit(x, odd=1)) / x, SEEDED),
    Case(
        "distribution_bernoulli",
        (CHANCES,),
        lambda x: 1.0 * (unit(x) < x),
        SEEDED,
        zero_gradient=True,
    ),
    Case(
        "distribution_binomial",
        (12, CHANCES),
        lambda n, x: stats.binom.ppf(unit(x), n, x).astype(np.int64),
        SEEDED,
    ),
    Case(
        "random_gamma",
        (CHANCES * 5, MOMENTS[1]),
        lambda a, rate: stats.gamma.ppf(unit(a, odd=1), a) / rate,
        SEEDED,
    ),
    Case(
        "random_poisson",
        (CHANCES * 15,),
        lambda rate: stats.poisson.ppf(unit(rate), rate).astype(np.int64),
        SEEDED,
    ),
    Case(
        "dropout",
        (uniform(3, 4), 0.4),
        lambda x, r: x * (unit(x) >= r) / (1 - r),
        {**SEEDED, "training": True},
    ),
    Case("in_train_phase", (uniform(3, 4), uniform(4)), lambda x, y: np.broadcast_to(y, x.shape)),
    Case("random_categorical", (uniform(6, 5),), categorical, SEEDED),
    Case(
        "random_permutation",
        (uniform(6, 2),),
        lambda x: x[np.argsort(np.uint64(bits(len(x))))],
        SEEDED,
    ),
]
