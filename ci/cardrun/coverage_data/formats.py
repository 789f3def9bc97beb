"""The names of coverage.py's report formats. Tasks import this early, so it stays light."""

# Each format, with its file or folder in the report.
FORMATS = {"xml": "coverage.xml", "json": "coverage.json", "lcov": "lcov.info", "html": "html"}
