"""Microbenchmarks: the regression gate, baselines, tables and the tuning file."""
