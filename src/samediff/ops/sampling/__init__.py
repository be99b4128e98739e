"""Random distributions, as functions of counter-based random bits."""
