from ir_text import assert_becomes, assert_unchanged, tensor

from samediff import primitives as p
from samediff.compiler.passes.attention import fuse_attention
from samediff.compiler.passes.attention_batches import restore_batch_axes


def softmax_of_product(q, k):
    powers = p.exp(p.matmul(q, k))
    return powers / p.reduce("sum", powers, [q.ndim - 1])


def test_attention_becomes_a_tiled_region():
    q, k, v = tensor(2, 300, 8), tensor(2, 8, 50), tensor(2, 50, 4)
    expected = """
        %0: float32[2, 300, 8] = parameter
        %1: float32[2, 8, 50] = parameter
        %2: float32[2, 50, 4] = parameter
        %3 = tiled_region outer0=%0 outer1=%1 outer2=%2 tiling=[2, 300] \
output_tiles=[[value0, store at [at, at, 0]]]
          {
            %4: float32[2, 300, 8] = outer0
            %5: float32[1, rows, 8] = strided_slice %4 starts=[at, at, 0] steps=[1, 1, 1]
            %6: float32[2, 8, 50] = outer1
            %7: float32[1, 8, 50] = strided_slice %6 starts=[at, 0, 0] steps=[1, 1, 1]
            %8: float32[1, rows, 50] = matmul %5 %7
            %9: float32[1, rows, 50] = exp %8
            %10: float32[1, rows, 1] = reduce %9 kind=sum axes=[2]
            %11: float32[1, rows, 50] = broadcast %10
            %12: float32[1, rows, 50] = div %9 %11
            %13: float32[2, 50, 4] = outer2
            %14: float32[1, 50, 4] = strided_slice %13 starts=[at, 0, 0] steps=[1, 1, 1]
            %15: float32[1, rows, 4] = matmul %12 %14
            return value0=%15
          }
        %16: float32[2, 300, 4] = result %3 value0
        return %16
    """
    assert_becomes(fuse_attention, p.matmul(softmax_of_product(q, k), v), expected)


def test_scores_that_are_an_output_stay():
    assert_unchanged(fuse_attention, softmax_of_product(tensor(2, 300, 8), tensor(2, 8, 50)))


def test_a_classifier_is_not_attention():
    scores = softmax_of_product(tensor(300, 8), tensor(8, 10))
    assert_unchanged(fuse_attention, p.matmul(scores, tensor(10, 4)))


def test_a_reshape_that_merges_batch_axes_sinks():
    expected = """
        %0: float32[2, 3, 4, 5] = parameter
        %1: float32[2, 3, 4, 5] = exp %0
        %2: float32[6, 4, 5] = reshape %1
        return %2
    """
    assert_becomes(restore_batch_axes, p.exp(p.reshape(tensor(2, 3, 4, 5), (6, 4, 5))), expected)


def test_the_reshape_under_a_splat_stays():
    splat = p.broadcast_to(p.reshape(tensor(1, 1, 1, 1), (1, 1, 1)), (1, 7, 18))
    assert_unchanged(restore_batch_axes, splat)
