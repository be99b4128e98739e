"""Where converters are registered."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from samediff.core.errors import ArgumentError
from samediff.formats.node import ConverterTable
from samediff.formats.onnx.functions import operator_name
from samediff.formats.onnx.node import OnnxNode

# A user's converter, which need not be annotated.
Converter = Callable[[OnnxNode], Any]

# The keys are given by `operator_name`.
CONVERTERS = ConverterTable[OnnxNode]()
converts = CONVERTERS.register


def register_converter(
    op_type: str, *, domain: str = "", replace: bool = False
) -> Callable[[Converter], Converter]:
    """Teach the ONNX importer an operator, for all models that this process loads afterwards.

    Args:
        op_type: The operator's name.
        domain: The operator's domain. The default is that of the standard operators.
        replace: Whether an existing converter may be replaced.

    Returns:
        A decorator for the converter. A converter takes an `OnnxNode` and returns the node's
        output, or a tuple of outputs. An output is a Variable, an array, a list of Variables for
        a sequence, or None for an empty optional.

    Raises:
        ArgumentError: `op_type` is not a name, or it has a converter and `replace` is false.

    Examples:
        >>> import onnx
        >>> from samediff import onnx_backend
        >>> @onnx_backend.register_converter("Times", domain="com.example", replace=True)
        ... def times(node):
        ...     return node.input(0) * node.take("factor", 1.0)
        >>> node = onnx.helper.make_node("Times", ["x"], ["y"], domain="com.example", factor=3.0)
        >>> float(onnx_backend.run_node(node, [np.float32(2)])["y"])
        6.0
    """
    if not isinstance(op_type, str) or not op_type:
        raise ArgumentError(f"register_converter takes an operator's name, got {op_type!r}")
    name = operator_name(domain, op_type)
    if name in CONVERTERS and not replace:
        raise ArgumentError(f"{name} has a converter already; pass replace=True to replace it")
    return converts(name)
