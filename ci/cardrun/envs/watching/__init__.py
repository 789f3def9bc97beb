"""Finding out what a build or a test has looked at, outside its source too."""
