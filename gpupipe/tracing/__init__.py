"""From users' functions to expressions that run on whole chunks."""
