"""The stages around the test jobs: archive, build and report."""
