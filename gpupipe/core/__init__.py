"""Specs, nests, chunks, random keys, errors, and the node and cursor protocols."""
