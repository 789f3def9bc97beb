"""The source goes in. Wheels come out, with a map from their files to the source's."""
