"""The `a3c` command."""
