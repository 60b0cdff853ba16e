"""The server's own copy of the network: the first weights, and the synthetic step."""

from pathlib import Path

import numpy as np
import torch

from fedward.core.array_cache import ArrayCache
from fedward.core.errors import FedwardError, InputError
from fedward.core.figures import Decision
from fedward.core.imageset import ImageSet
from fedward.core.packing import Arrays, Stored, digest
from fedward.core.progress import StudyStopped
from fedward.core.schedule import server_rates
from fedward.core.seeds import derive_seed
from fedward.core.study import NetworkConfig, StudyConfig
from fedward.metrics.features import reference_images
from fedward.nets.classifier import Classifier
from fedward.server.vetting import weights_problem
from fedward.training.classifier import predict_as_delivered, server_batches, train
from fedward.training.device import best_device
from fedward.training.examples import Examples


def feature_weights(study: StudyConfig) -> Stored:
    """Of the backbone that judges synthetic images. They are the same in every study, so they travel once."""
    arrays = first_weights(study.screen_network, 2, seed=0).arrays
    return Stored(arrays={name: array for name, array in arrays.items() if not name.startswith("head.")})


def first_weights(network: NetworkConfig, class_count: int, *, seed: int) -> Stored:
    """Only the server downloads. Sites get these weights from it."""
    torch.manual_seed(derive_seed(seed, "first weights"))
    try:
        model = Classifier(network, class_count, download=network.pretrained)
    except FedwardError:
        raise
    except Exception as error:  # timm and the hub's client have no common error class
        raise FedwardError(
            f"Cannot get the weights of {network.backbone}: {error}\nThe server needs to reach huggingface.co "
            "once, or to have the model in its Hugging Face cache."
        ) from error
    try:
        with torch.no_grad():
            model.eval()(torch.zeros(1, 1, network.image_size, network.image_size))
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"{network.backbone} cannot take images of {network.image_size} px ({error}). "
            "Set network.image_size to a size that it was made for, such as 224."
        ) from None
    return Stored(arrays=model.weights(trained=True) | model.weights(trained=False))


class ServerModel:
    def __init__(self, study: StudyConfig, first: Arrays, pool: Arrays, *, cache: Path) -> None:
        self.study = study
        self.network = Classifier(study.network, len(study.classes)).to(best_device())
        self.network.load(first)
        self.parameters = {name for name, value in self.network.named_parameters() if value.requires_grad}
        self._pool = None
        if pool:
            name = f"{digest(self.network.weights(trained=False))[:24]}-{study.network.image_size}"
            self._pool = Examples(
                ImageSet.synthetic(pool), self.network, ArrayCache(cache / name), rough=True
            )

    @property
    def has_pool(self) -> bool:
        return self._pool is not None

    def reference(self, weights: Arrays) -> tuple[float, ...]:
        """The point in feature space that sites measure their images from."""
        self.network.load(weights)
        images = reference_images(self.study.network.image_size)
        examples = Examples(
            ImageSet.synthetic({"images": images, "labels": np.zeros(len(images))}), self.network
        )
        embeddings = predict_as_delivered(self.network, examples, Decision())[1]
        return tuple(embeddings.mean(axis=0).astype(float).round(4).tolist())

    def synthetic_step(self, weights: Arrays, round_index: int, image_count: int) -> tuple[Arrays, int]:
        """The weights after training on so many pool images, and the number of optimiser steps taken."""
        study, rates = self.study, server_rates(self.study, round_index, image_count)
        if self._pool is None or not rates:
            return weights, 0
        self.network.load(weights)
        seed = derive_seed(study.seed, "synthetic step", round_index)
        train(
            self.network,
            server_batches(self._pool, image_count, study.training),
            rates,
            study.training,
            seed=seed,
        )
        stepped = self.network.weights(trained=True)
        problem = weights_problem(
            stepped, weights, parameters=self.parameters, rates=rates, config=study.training
        )
        if problem:
            raise StudyStopped(
                "failed",
                f"The result of the server's synthetic step in round {round_index + 1} {problem}. "
                "Start a new study with a lower synthetic.step_rate.",
            )
        return stepped, len(rates)
