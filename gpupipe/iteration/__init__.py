"""Running a pipeline for its user, and saving its place."""
