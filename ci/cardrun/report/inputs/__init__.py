"""Finding, reading and merging the report's inputs."""
