import numpy as np

from fedward.synthetic.phantom.drawing import phantom_batches


def drawn(count, *, size=160, seed=0):
    """Images and masks, benign and malignant in turn."""
    batches = list(phantom_batches(count, seed=seed, size=size))
    return [
        np.concatenate([getattr(it, name).numpy() for it in batches])[:count] for name in ("images", "masks")
    ]
