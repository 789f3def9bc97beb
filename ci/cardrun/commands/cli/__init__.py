"""What the doors share: options, their help, and the exit code."""

import atexit
import gc

# Imports and lists of files make many objects that live until the end. Looking for cycles among
# them, also at exit, takes a tenth of a short command.
gc.set_threshold(100_000)
atexit.register(gc.freeze)
