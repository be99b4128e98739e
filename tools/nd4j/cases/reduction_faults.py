"""What ND4J gets wrong in reductions, segments and linear algebra."""

from nd4j.case import Fault

ENTROPY_AT_ZERO = Fault(
    "entropy logEntropy shannonEntropy",
    "A probability of 0 makes the entropy NaN.",
    "SciPy's `entr` sums to 0.693 on [0.5, 0, 0.25].",
)
LOG_SUM_EXP = Fault(
    "logSumExp",
    "One maximum is subtracted for all rows, so that a row far below it gives -inf.",
    "SciPy gives -277.3 for such a row.",
)
LOG_SUM_EXP_GRADIENT = Fault(
    "logSumExp",
    "Along axes, the gradient is wrong.",
    "It is not the softmax, and finite differences disagree.",
)
SINGLE_LINE = Fault(
    "sum mean max",
    "A reduction of a single row or column along its short axis fails.",
    "The sum of a 1 by 4 matrix along axis 0 throws a NullPointerException.",
)
FED_AXES = Fault(
    "sum",
    "A reduction fails if its axes are a placeholder.",
    "It throws 'Could not find array', but takes the same axes as a constant.",
)
PRODUCT_GRADIENT = Fault(
    "prod",
    "The gradient is NaN at an element that is 0.",
    "It divides the product by the element, where it should multiply the others.",
)
VARIANCE_GRADIENT = Fault(
    "variance",
    "Without Bessel's correction, the gradient is that with it.",
    "For 4 elements it is 4/3 of the finite differences.",
)
WHOLE_VARIANCE = Fault(
    "variance standardDeviation",
    "On integers, the result is an integer, though the graph declares a float.",
    "The variance of [3, -7, 0, 2] is 20.33.",
)
CLIP_GRADIENT = Fault(
    "clipByNorm", "Along axes, the gradient is wrong.", "Finite differences disagree."
)
CLIP_FLOAT32 = Fault(
    "clipByAvgNorm",
    "Along axes, it fails in float32.",
    "It throws 'Cannot multiply different types', but takes float64.",
)
ARGAMIN = Fault(
    "ArgAmin",
    "It does not find the least absolute value.",
    "It gives 0 for an array in which NumPy finds it at 20.",
)
BROADCAST_DISTANCE = Fault(
    "euclideanDistance manhattanDistance jaccardDistance",
    "The gradient of a broadcast operand has the shape of the other operand.",
    "For a vector of 4 against 3 rows, it is 3 by 4.",
)
EQUALS = Fault(
    "EqualsWithEps",
    "In a graph, it does not tell whether its operands are close.",
    "It gives 5 for rows of 5 elements, where the answer is 0 or 1.",
)
CUMSUM_GRADIENT = Fault(
    "cumsum",
    "The gradient is wrong, except forwards along the first axis.",
    "`configureFromArguments` takes the `reverse` flag for one more axis.",
)
CUMPROD_GRADIENT = Fault("cumprod", "The gradient is wrong.", "Finite differences disagree.")
FIRST_SEGMENT = Fault(
    "segmentMax segmentMin segmentProd",
    "In a vector, a first segment of one element counts as empty.",
    "The maximum of the segment [-0.945] comes out as 0.",
)
TOP_K_ARGUMENTS = Fault(
    "topK",
    "It gives one element whatever k is, and fails if it need not sort.",
    "Java passes `sorted` and then k, and the kernel takes the first for k.",
)
TOP_K_TIES = Fault(
    "topK",
    "Equal elements are dropped, or share one position.",
    "The top 3 of [0, 0, -1, 0, 0] come out as [0, 0, -1], at [4, 4, 2].",
)
NONE_LEFT = Fault(
    "listDiff", "It fails if no element is left.", "NumPy's `setdiff1d` gives an empty vector."
)
BINCOUNT = Fault(
    "BinCount",
    "With TensorFlow's three inputs, it ignores the weights and gives too few bins.",
    "For [0, 2, 2, 4] and a size of 7, it gives 5 unweighted counts.",
)
BATCH_MMUL = Fault(
    "batchMmul",
    "The products are wrong, and it may corrupt memory.",
    "A row that NumPy gives as [20, 23, 26, 29] comes out as [10, 13, 0, 34].",
)
MIXED_RANKS = Fault(
    "mmul",
    "It fails on a batch and a single matrix.",
    "It throws without a message, where NumPy broadcasts.",
)
VECTORS_GRADIENT = Fault(
    "mmul",
    "For two vectors, or with a factor alpha, the gradient is wrong.",
    "Finite differences disagree.",
)
CROSS_GRADIENT = Fault(
    "cross", "The gradient is wrong.", "It is g * cross(b, ones), where it should be cross(b, g)."
)
INVERSE_GRADIENT = Fault(
    "matrixInverse",
    "The gradient is wrong.",
    "It is -g * (Y @ Y) for the inverse Y, where it should be -Y.T @ g @ Y.T.",
)
SMALL_INVERSE = Fault(
    "matrixInverse",
    "It fails if the determinant is small, however well conditioned the matrix is.",
    "It cannot invert the 2 by 2 identity divided by 1024.",
)
LSTSQ = Fault(
    "lstsq",
    "It gives NaN for a wide matrix, and fails on a tall one unless `fast` is set.",
    "NumPy solves both.",
)
