"""Poses and rotations, on plain arrays."""
