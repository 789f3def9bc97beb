"""Having coverage.py write its reports."""
