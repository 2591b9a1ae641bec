"""One operation, or close family, per file: its node and its cursor."""
