"""Using a trained agent: playing, videos, exports and learning curves."""
