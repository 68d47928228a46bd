"""The algorithm protocol, the loops that drive it, IMPALA and Ape-X. A3C is in a3c.py."""
