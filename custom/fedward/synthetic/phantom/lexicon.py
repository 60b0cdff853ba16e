"""How benign and malignant masses look, in the words of the BI-RADS ultrasound lexicon.

The frequencies are rounded estimates, and were not fitted to any score. They rest on two sources.

- Hong et al., AJR 2005 (PubMed 15788607), with 262 benign and 141 malignant solid masses. Of these, 200 and 37 were
  oval, 62 and 102 irregular, 160 and 18 circumscribed, 3 and 19 spiculated, and 34 and 75 not parallel to the skin.
- The radiologists' descriptors of the BrEaST data set (Pawłowska et al., Scientific Data 2024, CC BY 4.0), for the
  training and validation patients of one split. In benign and malignant masses, 31% and 92% were irregular, 72% and
  3% circumscribed, 24% and 80% indistinct, 11% and 29% cast a shadow, 8% and 38% had a halo, and 5% and 25% had
  calcifications.

Neither gives the echo patterns of a screening population, where cysts are common. Those rows are our own estimates.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedward.synthetic.phantom.draws import Draws

# Each descriptor's terms run from the least suspicious to the most, with their frequencies (benign, malignant).
FREQUENCIES = {
    "shape": {"oval": (0.70, 0.12), "round": (0.10, 0.04), "irregular": (0.20, 0.84)},
    "orientation": {"parallel": (0.88, 0.50), "not parallel": (0.12, 0.50)},
    "margin": {
        "circumscribed": (0.75, 0.06),
        "microlobulated": (0.07, 0.14),
        "angular": (0.04, 0.12),
        "indistinct": (0.13, 0.43),
        "spiculated": (0.01, 0.25),
    },
    "echo pattern": {
        "anechoic": (0.18, 0.00),
        "hyperechoic": (0.03, 0.00),
        "isoechoic": (0.10, 0.02),
        "complex": (0.04, 0.04),
        "hypoechoic": (0.50, 0.66),
        "heterogeneous": (0.15, 0.28),
    },
    "posterior features": {
        "enhancement": (0.40, 0.17),
        "none": (0.50, 0.38),
        "combined": (0.02, 0.10),
        "shadowing": (0.08, 0.35),
    },
    "halo": {"absent": (0.94, 0.55), "present": (0.06, 0.45)},
    "calcifications": {"absent": (0.95, 0.73), "present": (0.05, 0.27)},
}
# Within a class, a mass that is suspicious in one way tends to be so in others.
CORRELATION = 0.3


@dataclass(frozen=True)
class Descriptors:
    malignant: Tensor  # (N, 1, 1), 0 or 1
    terms: dict[str, Tensor]  # by descriptor, (N, 1, 1): positions among its terms

    def has(self, descriptor: str, *terms: str) -> Tensor:
        """(N, 1, 1): 1 where the descriptor is one of these terms, and otherwise 0."""
        known, found = list(FREQUENCIES[descriptor]), self.terms[descriptor]
        return torch.isin(found, found.new_tensor([known.index(term) for term in terms])).float()

    def by_class(self, benign: Tensor | float, malignant: Tensor | float) -> Tensor:
        return benign + self.malignant * (malignant - benign)

    def in_words(self) -> list[dict[str, str]]:
        columns = [
            [list(FREQUENCIES[name])[at] for at in found.flatten().tolist()]
            for name, found in self.terms.items()
        ]
        return [dict(zip(self.terms, row, strict=True)) for row in zip(*columns, strict=True)]


def draw_descriptors(draws: Draws, labels: Tensor) -> Descriptors:
    """Each descriptor by its class's frequencies, joined by a Gaussian copula. `labels` (N,) are 1 for malignant."""
    suspicion, terms = draws.normal(), {}
    for name, frequencies in FREQUENCIES.items():
        rank = torch.special.ndtr(CORRELATION**0.5 * suspicion + (1 - CORRELATION) ** 0.5 * draws.normal())
        limits = torch.tensor(list(frequencies.values()), device=draws.device).T.cumsum(dim=1)[
            labels, None, :-1
        ]
        terms[name] = (rank >= limits).sum(dim=2, keepdim=True)
    return Descriptors(labels.view(-1, 1, 1).float(), terms)
