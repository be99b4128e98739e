"""Low-rank adapters (Hu et al., 2021): a frozen weight W acts as W + alpha / rank * A @ B."""
