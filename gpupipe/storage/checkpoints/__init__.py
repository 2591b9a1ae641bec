"""Checkpoints on disk: a tree of values, its two files, and a folder of the latest few."""
