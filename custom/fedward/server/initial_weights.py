"""The weights that a study starts from. Only the server downloads, and sites get these from it."""

import torch

from fedward.classifier.encoder import Encoder
from fedward.classifier.network import Classifier
from fedward.config.recipe import NetworkConfig
from fedward.config.study import StudyConfig
from fedward.errors import FedwardError, InputError
from fedward.sampling import derive_seed
from fedward.storage.packing import Stored


def feature_weights(study: StudyConfig) -> Stored:
    """Of the backbone that judges synthetic images. They are the same in every study, so they travel once."""
    arrays = initial_weights(study.screen_network, 2, seed=0).arrays
    return Stored(arrays={name: array for name, array in arrays.items() if not name.startswith("head.")})


def initial_weights(network: NetworkConfig, class_count: int, *, seed: int) -> Stored:
    torch.manual_seed(derive_seed(seed, "first weights"))
    try:
        model = Classifier(network, class_count, download=network.pretrained)
    except FedwardError:
        raise
    except Exception as error:  # timm and the hub's client have no common error class
        raise FedwardError(
            f"Cannot get the weights of {', '.join(dict.fromkeys(network.backbones))}: {error}\nThe server needs to reach huggingface.co "
            "once, or to have the model in its Hugging Face cache."
        ) from error
    for encoder in (module for module in model.eval().modules() if isinstance(module, Encoder)):
        _require_size(encoder)
    return Stored(arrays=model.weights(trained=True) | model.weights(trained=False))


@torch.no_grad()
def _require_size(encoder: Encoder) -> None:
    backbone, size = encoder.config.backbone, encoder.config.image_size
    try:
        encoder.features(torch.zeros(1, 1, size, size))
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"{backbone} cannot take images of {size} px ({error}). "
            "Set its image_size to a size that it was made for, such as 224."
        ) from None
