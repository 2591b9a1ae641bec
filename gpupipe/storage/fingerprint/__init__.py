"""Whether stored elements are those that a pipeline would make now."""
