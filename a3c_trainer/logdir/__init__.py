"""The log directory: its formats, checkpoints, metrics and keys."""
