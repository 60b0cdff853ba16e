"""A timm backbone, cut and frozen as a study says, that turns images into a summary and a grid of patches."""

from typing import Any, Self

import timm
import torch
from timm.models import VisionTransformer, group_parameters, is_model_in_modules
from torch import Tensor, nn
from torch.nn import functional

from fedward.classifier.devices import mixed_precision, quick_float32
from fedward.classifier.resizing import resize
from fedward.config.recipe import NetworkConfig
from fedward.errors import InputError


class Encoder(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, config: NetworkConfig, *, download: bool = False) -> None:
        super().__init__()
        self.config = config
        self.backbone = _create_backbone(config, download=download)
        for name in ("mean", "std"):
            values = torch.tensor(self.backbone.pretrained_cfg[name]).view(1, -1, 1, 1)
            self.register_buffer(name, values, persistent=False)
        self._frozen_modules = _freeze(self.backbone, config.train_blocks)
        # How many of a plain vision transformer's first blocks never train.
        blocks = (
            self.backbone.blocks
            if type(self.backbone) is VisionTransformer and self.backbone.has_class_token
            else ()
        )
        self.trunk_depth = sum(not any(p.requires_grad for p in block.parameters()) for block in blocks)

    def features(self, images: Tensor, *, bf16: bool = False) -> Tensor:
        """(B, 1, S, S) in [0, 1] to (B, 1 + P, C): the class token or the mean patch, then the patches.

        `bf16` allows bfloat16, which will do for training and for the validation of each round, but not for a test.
        """
        with (
            mixed_precision(images.device, wanted=bf16 and self.config.mixed_precision),
            quick_float32(images.device),
        ):
            found = self.backbone.forward_features(self._pixels(images))
        return self._arrange(found.float())

    def trunk(self, images: Tensor) -> Tensor:
        """The tokens after the frozen blocks, which are the same in every round."""
        ((patches, prefix),) = self.backbone.forward_intermediates(
            self._pixels(images),
            indices=[self.trunk_depth - 1],
            return_prefix_tokens=True,
            stop_early=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        return torch.cat([prefix, patches], dim=1)

    def features_from_trunk(self, tokens: Tensor) -> Tensor:
        return self._arrange(self.backbone.norm(self.backbone.blocks[self.trunk_depth :](tokens)))

    def features_and_embedding(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The embedding comes from below the trained blocks if it can. Above them, only the class still shows."""
        if self.trunk_depth and self.config.train_blocks:
            tokens = self.trunk(images)
            return self.features_from_trunk(tokens), embedding(tokens)
        features = self.features(images)
        return features, embedding(features)

    def _pixels(self, images: Tensor) -> Tensor:
        images = resize(images, self.config.image_size)
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def _arrange(self, found: Tensor) -> Tensor:
        if found.ndim == 4:
            channels_last = getattr(self.backbone, "output_fmt", "NCHW") == "NHWC"
            channels_last |= found.shape[1] != self.backbone.num_features
            found = found.flatten(1, 2) if channels_last else found.flatten(2).transpose(1, 2)
        side = int(found.shape[1] ** 0.5)
        prefix = getattr(self.backbone, "num_prefix_tokens", found.shape[1] - side**2)
        summary = found[:, :1] if prefix else found.mean(dim=1, keepdim=True)
        return torch.cat([summary, found[:, prefix:]], dim=1)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self._frozen_modules:
            module.training = False  # or BatchNorm would move statistics that are never sent
        return self


def embedding(features: Tensor) -> Tensor:
    """(B, 1 + P, C) to one unit vector for each image: its summary beside its mean patch."""
    halves = functional.normalize(torch.stack([features[:, 0], features[:, 1:].mean(dim=1)], dim=1), dim=2)
    return halves.flatten(1) / 2**0.5


def is_backbone(name: str) -> bool:
    return timm.is_model(name) and ("." not in name or name in timm.list_pretrained())


def require_backbone(config: NetworkConfig) -> None:
    for name in config.backbones:
        if not is_backbone(name):
            raise InputError(f"timm has no model '{name}'. Name a backbone such as resnet18.a1_in1k.")


def _create_backbone(config: NetworkConfig, *, download: bool) -> Any:
    require_backbone(config)
    cfg = timm.get_pretrained_cfg(config.backbone)
    options: dict[str, Any] = {"img_size": config.image_size} if cfg and cfg.fixed_input_size else {}
    if config.pretrained and not download and is_model_in_modules(config.backbone, ["vision_transformer"]):
        options["weight_init"] = "skip"  # the caller loads every weight
    backbone = timm.create_model(config.backbone, pretrained=download, num_classes=0, **options)
    if type(backbone) is VisionTransformer and isinstance(config.blocks, int):
        backbone.blocks = backbone.blocks[: config.blocks]
    if config.omit_stages:
        _omit_stages(backbone, config)
    return backbone


def _omit_stages(backbone: Any, config: NetworkConfig) -> None:
    """A convolutional network's earlier stages have a finer grid, and features that depend less on its first task."""
    stages = getattr(backbone, "feature_info", ())
    if not hasattr(backbone, "prune_intermediate_layers") or config.omit_stages >= len(stages):
        raise InputError(f"{config.backbone} cannot omit {config.omit_stages} stages. Lower omit_stages.")
    last = len(stages) - 1 - config.omit_stages
    backbone.prune_intermediate_layers([last], prune_norm=True, prune_head=True)
    backbone.num_features = stages[last]["num_chs"]
    if isinstance(getattr(backbone, "head", None), nn.Module):
        backbone.head = nn.Identity()


def _freeze(backbone: Any, train_blocks: int | str) -> list[nn.Module]:
    """Freeze all but the last blocks, as timm groups them, and return the modules with nothing to train."""
    if not isinstance(train_blocks, int):
        return []
    groups = group_parameters(backbone, backbone.group_matcher(coarse=False), return_values=True)
    for index in sorted(groups)[: max(0, len(groups) - train_blocks)]:
        for parameter in groups[index]:
            parameter.requires_grad_(False)
    frozen = [m for m in backbone.modules() if not any(p.requires_grad for p in m.parameters())]
    # Dropout and the like have no parameters, and keep training unless all of the backbone is frozen.
    return [m for m in frozen if train_blocks == 0 or list(m.parameters())]
