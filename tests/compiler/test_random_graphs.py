"""`cpu` against `reference` on random graphs. SAMEDIFF_TEST_SEEDS=start:stop runs others."""

import pytest
from agreement import SEEDS, check_against_reference, check_aliasing

# This one fuses beside an array without elements.
RARE_SEEDS = [8017]


@pytest.mark.parametrize("seed", sorted({*SEEDS, *RARE_SEEDS}))
@pytest.mark.sampled(4)
def test_cpu_agrees_with_reference_on_any_number_of_threads(seed):
    check_against_reference(seed)


@pytest.mark.parametrize("seed", [*SEEDS[: len(SEEDS) // 10], 5733])
def test_aliasing_changes_no_bit_of_updates_and_loops(seed):
    check_aliasing(seed)
