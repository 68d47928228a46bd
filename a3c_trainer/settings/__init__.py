"""Every setting that is not an algorithm's own, and how settings are declared and read."""
