"""A small tensor-parallel engine."""
