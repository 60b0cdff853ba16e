"""The DCGAN, steadied for a few hundred images by differentiable augmentation and averaged weights."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedward.core.synthetic import GeneratorConfig
from fedward.nets.dcgan import NOISE, Discriminator, Generator
from fedward.training.augment import disguise
from fedward.training.lessons import Lessons
from fedward.training.loop import follow


class Dcgan:
    """One for each class, as in the paper, or one for all that is told the class."""

    def __init__(
        self, lessons: Lessons, config: GeneratorConfig, *, class_count: int, device: torch.device
    ) -> None:
        self._lessons, self._config, self._device, self._class_count = lessons, config, device, class_count
        planes = (config.conditioning == "mask") + (0 if config.one_per_class else class_count - 1)
        self._generators, self._critics = (
            nn.ModuleList(
                kind(config.image_size, config.width, conditions=planes)
                for _ in range(class_count if config.one_per_class else 1)
            )
            for kind in (Generator, Discriminator)
        )
        self._averages = deepcopy(self._generators)
        parts = {"generators": self._generators, "critics": self._critics, "averages": self._averages}
        self.networks = nn.ModuleDict(parts).to(device)
        self.optimisers: list[torch.optim.Optimizer] = [
            torch.optim.Adam(networks.parameters(), config.learning_rate, betas=(0.5, 0.999), fused=True)
            for networks in (self._generators, self._critics)
        ]

    def step(self, index: int, total: int) -> None:
        count, lessons = self._config.batch_size, self._lessons
        if self._config.one_per_class:
            batches = {label: torch.full((count,), label) for label in lessons.labels}
        else:
            batches = {0: lessons.balanced_labels(count)}
        for which, labels in batches.items():
            self._contest(self._generators[which], self._critics[which], labels)
            follow(self._averages[which], self._generators[which], index)

    def _contest(self, generator: nn.Module, critic: nn.Module, labels: Tensor) -> None:
        real, masks = self._lessons.batch(labels)
        fake = generator(torch.randn(len(real), NOISE).to(self._device), self._planes(masks, labels))

        def judge(images: Tensor) -> Tensor:
            seen, seen_masks = disguise(images, masks)
            return critic(seen, self._planes(seen_masks, labels))

        for_generator, for_critic = self.optimisers
        # softplus(-x) and softplus(x) are the cross-entropies of a logit with "real" and "fake".
        (functional.softplus(-judge(real)) + functional.softplus(judge(fake.detach()))).mean().backward()
        for_critic.step()
        functional.softplus(-judge(fake)).mean().backward(inputs=list(generator.parameters()))
        for_generator.step()
        self.networks.zero_grad()

    def draw(self, label: int, masks: Tensor) -> Tensor:
        noise, labels = torch.randn(len(masks), NOISE).to(self._device), torch.full((len(masks),), label)
        return self._averages[label if self._config.one_per_class else 0](noise, self._planes(masks, labels))

    def _planes(self, masks: Tensor, labels: Tensor) -> Tensor:
        planes = masks if self._config.conditioning == "mask" else masks[:, :0]
        if self._config.one_per_class:
            return planes
        classes = functional.one_hot(labels, self._class_count)[:, 1:, None, None].to(masks)
        return torch.cat([planes, classes.expand(-1, -1, *masks.shape[2:])], dim=1)
