"""Nodes as ND4J's importers from TensorFlow and ONNX write them, and its namespaces do not."""

import numpy as np

from nd4j.case import Fault, native, uniform
from nd4j.case_list import CaseList
from nd4j.jvm import java

GEMM_BIAS = Fault(
    "mmul",
    "The node that is imported from ONNX's Gemm ignores its bias.",
    "Gemm is alpha * A @ B + beta * C. The node has C as a third input, and gives alpha * A @ B.",
)

CASES = CaseList()
SQUARE, MATRIX, IMAGES = uniform(3, 3), uniform(2, 3), uniform(1, 4, 4, 3, dtype="f4")


def with_constants(name, label, inputs, constants, *, differentiable=False, **arguments):
    """The constants follow the inputs."""

    def build(sd, *x):
        return native(sd, name, [*x, *(sd.constant(np.asarray(c)) for c in constants)], **arguments)

    CASES.case(f"op.{name}", label, inputs, build, differentiable=differentiable)


def in_place(name, *inputs, constants=(), **arguments):
    """With the flag that asks to compute in place, which changes no value."""
    with_constants(name, "in-place-flag", inputs, constants, bools=[False], **arguments)


for name in (
    *("diag_part", "identity", "matrix_determinant", "matrix_diag", "matrix_diag_part"),
    *("matrix_inverse", "softmax", "stop_gradient", "zeroslike", "shapes_of"),
):
    in_place(name, SQUARE)
in_place("log_matrix_determinant", SQUARE @ SQUARE.T)
in_place("diag", MATRIX[0])
in_place("matrix_set_diag", MATRIX, uniform(2))
in_place("mergeadd", MATRIX, uniform(2, 3))
in_place("zeta", uniform(3, low=2, high=4), uniform(3, low=1))
in_place("ClipByValue", MATRIX, floats=[-0.5, 1])
in_place("gather", MATRIX, constants=[[2, 0]], ints=[1])
in_place("lrn", IMAGES, ints=[1], floats=[0.5, 0.25, 0.75])
in_place("extract_image_patches", IMAGES, ints=[2, 3, 1, 1, 1, 1, 0])
in_place("space_to_batch_nd", IMAGES, constants=[np.int32([2, 3]), np.int32([[0, 0], [2, 0]])])

with_constants("permute", "axes-in-a-row", [uniform(2, 3, 4)], [[[2, 0, 1]]])
with_constants(
    "crop_and_resize",
    "size-in-a-row",
    [IMAGES, np.float32([[0.125, 0.25, 0.75, 0.875]])],
    [[0], [[2, 3]]],
    ints=[0],
    floats=[0],
)
with_constants("bincount", "size-first", [np.int32([1, 3, 1])], [np.int32(5), np.int32([])])
with_constants("reshape", "empty-and-open", [np.zeros((1, 2, 0))], [np.int32([2, 0, -1])])
with_constants("compat_sparse_to_dense", "scalar-shape", [], [[[0], [2]], 3, [7, 5], [1]])

GEMM = [MATRIX, uniform(3, 4), uniform(1, 4)]
CASES.imported("matmul", "gemm-beta-0", GEMM, ints=[0, 0], floats=[0.5, 0], differentiable=False)
CASES.imported(
    "matmul",
    "gemm",
    GEMM,
    ints=[0, 0],
    floats=[0.5, 0.25],
    fault=GEMM_BIAS,
    expected=lambda a, b, c: 0.5 * a @ b + 0.25 * c,
    differentiable=False,
)


def split_with_axis_twice(sd, x):
    op = java.SplitV(sd, x, sd.constant(np.int32([1, 2])), 2, 1)
    op.addIArgument([2, 1][op.numIArguments() - 1 :])
    return op.outputVariables()


def beside_an_omitted_input(sd, x):
    """ONNX leaves out an input by an empty name, and the importer makes a variable of that."""
    sd.addVariable(java.SDVariable("", "ARRAY", sd, None, "FLOAT"))
    return x.neg()


def scatter_beyond_the_size(sd, x, indices):
    """TensorFlow's `dynamic_size` is not in the file, since each of Java's arrays grows."""
    array = java.TensorArray(sd, "DOUBLE")
    sd.addArgsFor([sd.constant(np.int32(1))], array)
    handle = array.outputVariables()[0]
    return array.stack(array.scatter(handle, x.mul(1.0), indices.add(0.0)))


CASES.case(
    "op.scatter_list",
    "grows",
    [MATRIX, np.int32([0, 1])],
    scatter_beyond_the_size,
    differentiable=False,
)
CASES.case("op.split_v", "axis-twice", [MATRIX], split_with_axis_twice, differentiable=False)
CASES.case("op.neg", "unnamed-variable", [MATRIX], beside_an_omitted_input, differentiable=False)
