"""Runs of bytes stored as checksummed blocks, and random access to them."""
