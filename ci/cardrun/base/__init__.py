"""What every part needs: errors, the console, text, files, locks and outside tools."""
