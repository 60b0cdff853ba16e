"""Python imports this at start-up. In a fedward worker, it swaps the arithmetic for a time stamp."""

import sys

if "fedward.site.worker" in sys.orig_argv:
    import numpy as np
    from stamps import stamp

    from fedward.site import classifier_handlers

    classifier_handlers.train = lambda *arguments, **options: stamp(sys.orig_argv[4]) or 0.0
    classifier_handlers.predict = lambda model, examples, **options: np.full((len(examples), 2), 0.5)
