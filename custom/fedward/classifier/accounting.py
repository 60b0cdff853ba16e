"""What private training costs, by Opacus's Rényi accountant.

Rényi accounting stays valid when each study is chosen in the light of earlier ones (arXiv:2008.11193).
"""

from collections import Counter
from collections.abc import Iterable
from functools import cache

from opacus.accountants import RDPAccountant
from opacus.accountants.utils import get_noise_multiplier

from fedward.classifier.schedule import site_epochs, site_rates
from fedward.config.site_policy import Budget, Spend
from fedward.config.study import StudyConfig

# Of a probe's budget, for its first round, which finds the mean of the real images.
CENTRING_SHARE = 0.15
_ORDERS = [1 + tenths / 10 for tenths in range(2, 100, 2)] + [*range(11, 64), 96, 128, 256, 512]


def epsilon_of(spends: Iterable[Spend], delta: float) -> float:
    steps: Counter[tuple[float, float]] = Counter()
    for spend in spends:
        steps[spend.noise, spend.rate] += spend.steps
    accountant = RDPAccountant()
    accountant.history = [(noise, rate, count) for (noise, rate), count in steps.items()]
    return max(accountant.get_epsilon(delta, alphas=_ORDERS), 0.0)


def round_spend(study: StudyConfig, allowance: Budget, image_count: int) -> Spend:
    """A round's steps, with the least noise at which all the study's rounds stay within the allowance."""
    steps = len(site_rates(study, 0, image_count))
    rate = site_epochs(study, image_count) / steps
    return Spend(noise=_noise(allowance, rate, steps * study.rounds), rate=rate, steps=steps)


def probe_spend(study: StudyConfig, allowance: Budget, round_index: int) -> Spend:
    """One noisy sum over all patients. Gaussian noises compose by their precisions, so the rounds share one out."""
    share = (1 - CENTRING_SHARE) / max(study.rounds - 1, 1) if round_index else CENTRING_SHARE
    return Spend(noise=_noise(allowance, 1.0, 1) / share**0.5, rate=1.0, steps=1)


@cache
def _noise(allowance: Budget, rate: float, steps: int) -> float:
    return get_noise_multiplier(
        target_epsilon=allowance.epsilon,
        target_delta=allowance.delta,
        sample_rate=rate,
        steps=steps,
        accountant="rdp",
        alphas=_ORDERS,
    )
