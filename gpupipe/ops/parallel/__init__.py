"""Running users' functions ahead of demand: on threads, and in worker processes."""
