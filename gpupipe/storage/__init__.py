"""Files on disk and behind URLs."""
