"""Chooses the code of a matmul kernel by how its operands are stored."""

from __future__ import annotations

from samediff.backends.cpu.kernels.elements import define_kernel
from samediff.backends.cpu.kernels.gemm.blocks.pairs import gains_from_pairs
from samediff.backends.cpu.kernels.gemm.blocks.product import BlockProduct
from samediff.backends.cpu.kernels.gemm.blocks.rounded_product import RoundedBlockProduct
from samediff.backends.cpu.kernels.gemm.direct import DirectProduct, suits_direct_product
from samediff.backends.cpu.kernels.gemm.integers.product import IntegerProduct
from samediff.backends.cpu.kernels.gemm.plain import PlainProduct
from samediff.backends.cpu.kernels.gemm.product import Routine
from samediff.backends.llvm.builder import Module
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target
from samediff.compiler.loop_ir.steps import MatmulKernel


def _product_for(
    kernel: MatmulKernel, target: Target
) -> type[BlockProduct | DirectProduct | IntegerProduct | PlainProduct]:
    if kernel.blocks:
        return (
            RoundedBlockProduct
            if kernel.blocks.rounds and gains_from_pairs(target)
            else BlockProduct
        )
    if suits_direct_product(kernel, target):
        return DirectProduct
    return IntegerProduct if kernel.is_in_bytes else PlainProduct


def matmul_routines(kernel: MatmulKernel, target: Target) -> list[Routine]:
    return _product_for(kernel, target).routines_of(kernel, target)


def matmul_module(name: str, kernel: MatmulKernel, signature: Signature, target: Target) -> Module:
    product = _product_for(kernel, target)
    return define_kernel(
        name,
        signature,
        target,
        estimate=lambda context: product(kernel, context).estimate(),
        task=lambda context: product(kernel, context).run(),
    )
