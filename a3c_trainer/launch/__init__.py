"""From flags to a running cluster: resolving settings, warm starts, serial mode."""
