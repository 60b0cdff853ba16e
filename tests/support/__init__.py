"""Small studies, generated sites and real FLARE federations for the tests."""

import os

# Tests run side by side. Every process that they start inherits this, so all compute the same last bits.
os.environ["OMP_NUM_THREADS"] = "1"
