"""The machine: CPUs, memory, imports and threads."""
