"""Running a build."""
