"""The parts of numbers. `tests/ops/test_complex_ops.py` runs these rows on complex inputs too."""

import numpy as np

from op_cases.case import Case, uniform

CASES = [
    Case("complex", (uniform(3, 4), uniform(4)), lambda x, y: x + 1j * y),
    Case("real", (uniform(3, 4),), np.real),
    Case("imag", (uniform(3, 4),), np.imag),
    Case("conj", (uniform(3, 4),), np.conj),
    Case("angle", (uniform(3, 4),), np.angle),
]
