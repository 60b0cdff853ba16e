"""Harmonisation's cheap rival: FedAvg in which each site subtracts the mean of its own features.

It takes the product's training, batches, seeds and average. In training the mean is the batch's, and otherwise
that of the site's training images under the same weights.
"""

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from fedward.classifier.features import feature_source
from fedward.classifier.network import Classifier
from fedward.classifier.prediction import predict
from fedward.classifier.schedule import first_candidate, site_rates
from fedward.classifier.train import site_batches, train
from fedward.protocol.messages import Update
from fedward.sampling import derive_seed
from fedward.server.aggregate import aggregate
from fedward.server.initial_weights import initial_weights


def centred_fedavg(sites, study):
    """Each site's test AUC in the round that validates best. `sites` maps a name to its images by split."""
    model, mean = Classifier(study.network, len(study.classes)), None
    model.load(initial_weights(study.network, len(study.classes), seed=study.seed).arrays)

    def subtract(head, inputs):
        features, *rest = inputs
        return features - (features[:, :1].mean(dim=0) if head.training else mean), *rest

    model.head.register_forward_pre_hook(subtract)

    def aucs(weights, split):
        nonlocal mean
        model.load(weights)
        found = {}
        for name, images in sites.items():
            summaries = feature_source(images["train"], model).vectors(lambda features: features[:, 0])
            mean = torch.from_numpy(summaries.mean(axis=0))
            scores = predict(model, feature_source(images[split], model))[:, 1]
            found[name] = roc_auc_score(images[split].labels, scores)
        return found

    def update(name, weights, at):
        model.load(weights)
        own = feature_source(sites[name]["train"], model)
        batches, rates = site_batches(own, None, study, at), site_rates(study, at, len(own))
        train(model, batches, rates, study.training, seed=derive_seed(study.seed, "train", name, at))
        return Update(cohort="0" * 64, image_count=len(own), loss=None, arrays=model.weights(trained=True))

    weights, candidates = model.weights(trained=True), []
    for at in range(study.rounds):
        weights = aggregate([update(name, weights, at) for name in sorted(sites)], study.strategy)
        if at + 1 >= first_candidate(study):
            candidates.append((np.mean(list(aucs(weights, "validation").values())), weights))
    return aucs(max(candidates, key=lambda candidate: candidate[0])[1], "test")
