"""The `samediff` command."""
