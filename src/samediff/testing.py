"""Helps to test ops and graphs."""

__all__: list[str] = []
