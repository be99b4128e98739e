"""The primitive IR: values, regions and programs, with a printer and a verifier."""
