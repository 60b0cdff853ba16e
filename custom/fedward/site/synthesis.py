"""From real images to screened synthetic ones: a generator per class, then the copy check."""

import hashlib
from pathlib import Path

import numpy as np
import torch

from fedward.core.imageset import ImageSet
from fedward.core.packing import Arrays, digest
from fedward.core.seeds import derive_seed
from fedward.core.split import Split
from fedward.core.study import GeneratorConfig, StudyConfig
from fedward.data.dataset import SiteData
from fedward.privacy.copies import is_copy
from fedward.training.dcgan import Dcgan

# With fewer, a generator can only portray individuals, whatever the site's policy allows.
MIN_PATIENTS = 3


def generator_images(sites: list[SiteData], config: GeneratorConfig) -> ImageSet:
    """What a generator may learn from. Never test images, nor any that seem to carry text, such as a name."""
    splits: list[Split] = ["train", "validation"] if config.use_validation else ["train"]
    return ImageSet.join(
        [
            data.images(split, size=config.image_size).select(~data.seems_to_carry_text(split))
            for data in sites
            for split in splits
        ]
    )


def synthesise(
    real: ImageSet,
    study: StudyConfig,
    *,
    per_class: int,
    min_patients: int,
    folder: Path,
    device: torch.device,
) -> tuple[Arrays, int]:
    """The `images` and `labels` that passed the copy check, and how many were generated.

    A class with too few patients gets no generator. Generators are kept in `folder`, and resume from there.
    """
    config = study.synthetic.generator
    images, labels, generated = [real.images[:0]], [real.labels[:0]], 0
    for label in range(len(study.classes)):
        of_class = real.select(real.labels == label)
        if not len(of_class):
            continue
        pixels = digest({name: value for name, value in vars(of_class).items() if value is not None})
        seed = derive_seed(study.seed, "generator", pixels)
        name = hashlib.sha256(f"{seed} {config.model_dump_json()}".encode()).hexdigest()[:24]
        gan = Dcgan(of_class, config, seed=seed, device=device)
        if gan.patient_count < max(min_patients, MIN_PATIENTS):
            continue
        gan.fit(folder / f"{name}.checkpoint")
        samples = gan.sample(per_class)
        images.append(samples[~is_copy(samples, real)])
        labels.append(np.full(len(images[-1]), label))
        generated += per_class
    return {"images": np.concatenate(images), "labels": np.concatenate(labels)}, generated
