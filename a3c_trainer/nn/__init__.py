"""Action distributions, and compiling graphs."""
