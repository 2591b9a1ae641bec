"""From the graph as written to the one that runs."""
