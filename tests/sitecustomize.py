"""Every Python that a test starts finds this on its path."""

import gc

# As the command line does. Imports and numba make millions of lasting objects, and searching them takes a third of a
# short process.
gc.set_threshold(100_000)
