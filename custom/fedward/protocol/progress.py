"""Where a study stands, as told to whoever follows it."""

from collections.abc import Callable
from typing import Literal

from fedward.config.settings import Settings
from fedward.errors import FedwardError

# "interrupted" can be cured by submitting again. "refused" means wrong input. "aborted" was asked for.
Outcome = Literal["completed", "interrupted", "failed", "refused", "aborted"]
CHECKING, TRAINING = "Checking the sites", "Training"
AWAITING = "Awaiting approval of synthetic images"
AWAITING_CONSENT = "Awaiting approval of the study"


class Progress(Settings):
    stage: str
    done: int = 0
    total: int | None = None
    detail: str = ""
    waiting_for: tuple[str, ...] = ()

    @property
    def rounds_done(self) -> int:
        return self.done if self.stage == TRAINING else 0

    @property
    def needs_a_person(self) -> bool:
        """A comparison puts its run's stage in `detail`."""
        return not {AWAITING, AWAITING_CONSENT}.isdisjoint((self.stage, self.detail))


ProgressCallback = Callable[[Progress], None]
Tell = Callable[[str], None]  # prints a line that stays


class StudyStopped(FedwardError):
    """A study ended without a model."""

    def __init__(self, outcome: Outcome, message: str) -> None:
        super().__init__(message)
        self.outcome = outcome
        self.exit_status = 2 if outcome == "refused" else 1
