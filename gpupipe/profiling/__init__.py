"""`ds.profile()`: a trial run with a clock around every cursor and gather."""
