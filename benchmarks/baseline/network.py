"""The baseline's DenseNet-121, data loader and score."""

from pathlib import Path

import timm
import torch
from sklearn.metrics import roc_auc_score
from torchvision import transforms
from torchvision.datasets import ImageFolder


class Network(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = timm.create_model("densenet121.tv_in1k", pretrained=True, num_classes=1)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.net(images)[:, 0]


def loader(folder: Path) -> torch.utils.data.DataLoader:
    training = folder.name == "train"
    steps = [
        transforms.Resize((224, 224)),
        transforms.RandomHorizontalFlip(0.5 * training),
        transforms.ToTensor(),
        transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
    return torch.utils.data.DataLoader(ImageFolder(folder, transforms.Compose(steps)), 32, shuffle=training)


@torch.no_grad()
def auc(model: Network, batches: torch.utils.data.DataLoader) -> float:
    device = next(model.eval().parameters()).device
    scores, labels = zip(*[(model(images.to(device)).cpu(), truth) for images, truth in batches], strict=True)
    return float(roc_auc_score(torch.cat(labels), torch.cat(scores)))
