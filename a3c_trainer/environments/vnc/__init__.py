"""Environments that run in real time elsewhere, over Universe's two channels."""
