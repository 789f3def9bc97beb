"""Interpreters, virtual environments, wheels, requirements, and the keys that decide reuse."""
