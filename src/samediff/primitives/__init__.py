"""The primitives, each with its type rule, NumPy reference and VJP rule.

Import the package as `p` for the common ones. The modules that are gathered here import their
siblings directly. The others, such as `control_flow` and `linalg`, are built on `p`.
"""

from samediff.ir.value import CONSTANT, PARAMETER, SIZES, Value, constant, from_sizes, parameter
from samediff.primitives.complex_parts import (
    adjoint,
    conj,
    fixed_number,
    from_parts,
    imag,
    parts,
    real,
    scaled,
    squared_magnitude,
)
from samediff.primitives.elementwise import (
    CAST,
    CHECKED,
    SELECT,
    absolute,
    add,
    bit_and,
    bit_not,
    bit_or,
    bit_xor,
    cast,
    ceil,
    checked,
    div,
    equal,
    floor,
    floor_div,
    floor_mod,
    less,
    less_equal,
    maximum,
    minimum,
    mul,
    neg,
    rint,
    select,
    sign,
    sqrt,
    sub,
    truncate_div,
    truncate_mod,
)
from samediff.primitives.markers import (
    CUSTOM_VJP,
    IDENTITY,
    STOP_GRADIENT,
    custom_vjp,
    identity,
    stop_gradient,
)
from samediff.primitives.movement import (
    CONCAT,
    GATHER,
    SCATTER_ADD,
    concat,
    gather,
    scatter_add,
    valid_indices,
)
from samediff.primitives.reductions import MATMUL, REDUCE, matmul, reduce
from samediff.primitives.shape_values import read_sizes, size_from_data
from samediff.primitives.slicing import (
    PAD,
    STRIDED_SLICE,
    UPDATE_SLICE,
    narrow,
    pad,
    split,
    strided_slice,
    update_slice,
)
from samediff.primitives.sources import IOTA, UNDEFINED, iota, number, undefined
from samediff.primitives.special import erf, erfc, exp, expm1, log, log1p, power, tanh, zeta
from samediff.primitives.views import (
    BROADCAST,
    RESHAPE,
    TRANSPOSE,
    broadcast,
    broadcast_to,
    full,
    move_axis,
    positions_along,
    repeated,
    reshape,
    respell,
    swap_last_axes,
    transpose,
    zeros_like,
)
