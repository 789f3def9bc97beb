"""All that a job does before it takes cards."""
