"""Saved datasets: a folder with a manifest, and a few buffers for each column."""
