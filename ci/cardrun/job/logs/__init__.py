"""The logs of a job's tests: following them, finding them, and making them fit to upload."""
