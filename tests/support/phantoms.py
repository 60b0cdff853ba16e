import numpy as np

from fedward.synthetic.phantom.drawing import phantom_batches


def drawn(count, *, size=160, **options):
    """Images and masks, benign and malignant in turn."""
    batches = list(phantom_batches(count, seed=0, size=size, **options))
    return [
        np.concatenate([getattr(it, name).numpy() for it in batches])[:count] for name in ("images", "masks")
    ]
