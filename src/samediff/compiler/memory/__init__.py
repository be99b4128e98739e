"""Memory planning: where each temporary buffer lies in the arena."""
