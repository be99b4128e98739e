"""Linear algebra on the matrices in the last two axes; the other axes are a batch.

Solvers and factorisations compute in double precision, and give float64 for integers. A matrix that
is not finite gives NaN, and leaves the rest of its batch alone. One that has no result raises
`LinAlgError`, which is also NumPy's; the `try_` forms give a flag instead.
"""

from samediff.graph_api import hints as _hints
from samediff.ops.diagonals import diag, diag_part
from samediff.ops.linalg.exponential import expm
from samediff.ops.linalg.factorisations import (
    cholesky,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    lu,
    qr,
    svd,
    try_cholesky,
)
from samediff.ops.linalg.systems import (
    logdet,
    lstsq,
    matrix_determinant,
    matrix_determinant as det,
    matrix_inverse,
    matrix_inverse as inv,
    pinv,
    slogdet,
    solve,
    triangular_solve,
    try_inv,
    try_solve,
)
from samediff.ops.linalg.triangles import matrix_band_part, tri, tril, triu, triu_bp
from samediff.ops.products import cross, matmul, matmul as mmul

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diag",
    "diag_part",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "logdet",
    "lstsq",
    "lu",
    "matmul",
    "matrix_band_part",
    "matrix_determinant",
    "matrix_inverse",
    "mmul",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "tri",
    "triangular_solve",
    "tril",
    "triu",
    "triu_bp",
    "try_cholesky",
    "try_inv",
    "try_solve",
]

_hints.add_to_namespace(__name__)
