"""Damages model and data files, and then loads and runs them. `make fuzz` runs `__main__`."""
