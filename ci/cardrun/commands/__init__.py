"""One module for each task of the `cardrun` command."""
