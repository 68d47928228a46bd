"""Trajectories and the maths on them: arrays in, arrays out."""
