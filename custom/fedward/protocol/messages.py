"""The closed set of messages between the server and a site, and the Federation that carries them."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Annotated, Any, Literal, Protocol

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, TypeAdapter

from fedward import __version__
from fedward.config.settings import Digest, Name, Settings, Share, added_key
from fedward.config.site_policy import Spend
from fedward.config.study import StudyConfig
from fedward.metrics.summaries import CalibrationScores, Decision, Distances, SiteMetrics
from fedward.protocol.faults import Fault, Reason
from fedward.storage.model_folder import ModelCard
from fedward.storage.packing import Packed, unpack

MAX_RUNS = 10_000
RELEASE = r"^[\w.+-]{1,32}$"


class Message(Packed):
    version: str = Field(__version__, pattern=RELEASE)


class Request(Message):
    kind: str
    study: StudyConfig


class PlannedStudy(Settings):
    study: StudyConfig
    sites: tuple[Name, ...]


class StudyPlan(Settings):
    """What an officer is asked to approve at once: one study, or the runs of a comparison."""

    format_version: Literal[1] = 1
    name: Name
    runs: tuple[PlannedStudy, ...] = Field(max_length=MAX_RUNS)


class Check(Request):
    """Can this site take part, and will it?"""

    kind: Literal["check"] = "check"
    plan: StudyPlan | None = None
    wait: NonNegativeFloat = 0  # seconds for which to await the officer's decision


class Store(Request):
    """Keep these arrays, which later requests name by digest. So frozen weights and the pool travel once."""

    kind: Literal["store"] = "store"


class TrainGenerator(Request):
    """`arrays` are the federated generator's weights."""

    kind: Literal["train_generator"] = "train_generator"
    round: NonNegativeInt


class ScoreComplexity(Request):
    """What is this site's complexity score?"""

    kind: Literal["score_complexity"] = "score_complexity"
    features: Digest  # the weights of the study's screen_network


class Generate(Request):
    """Screened samples of the site's own generator, or of the federated one whose weights are `arrays`."""

    kind: Literal["generate"] = "generate"
    features: Digest
    per_class: dict[str, PositiveInt]  # by site
    wait: NonNegativeFloat = 0  # seconds for which to await approval


class AboutModel(Request):
    """`arrays` are the classifier's weights that change in training."""

    frozen: Digest
    translator_id: Digest | None = None  # in a harmonised study


class Harmonise(AboutModel):
    kind: Literal["harmonise"] = "harmonise"
    translator_id: Digest
    pool: Digest
    target: str


class Train(AboutModel):
    kind: Literal["train"] = "train"
    round: NonNegativeInt
    pool: Digest | None = None


class Validate(AboutModel):
    kind: Literal["validate"] = "validate"


class Calibrate(AboutModel):
    kind: Literal["calibrate"] = "calibrate"
    reference: tuple[float, ...]  # the point in feature space to measure distances from


class Evaluate(AboutModel):
    """Judge the model on patients who had no part in making it."""

    kind: Literal["evaluate"] = "evaluate"
    decision: Decision
    trained_on: dict[str, Digest]  # each training site's cohort
    trained_in: str  # the study's name
    first_tested_on: dict[str, Digest] = added_key({})  # each site's cohort at the model's first test


class Deliver(AboutModel):
    """Keep the finished model and its report."""

    kind: Literal["deliver"] = "deliver"
    card: ModelCard
    pool: Digest | None  # of a harmonised model
    report: str  # HTML
    results: Digest  # names this edition of the results


class Answer(Message):
    kind: str
    cohort: Digest  # one hash of all the site's data, so that a change during a study is noticed


class Status(Answer):
    kind: Literal["status"] = "status"
    image_count: NonNegativeInt
    stored: tuple[Digest, ...]
    simulated: bool
    results: Digest | None = None  # those of this study that the site holds


class Complexity(Answer):
    kind: Literal["complexity"] = "complexity"
    score: NonNegativeFloat | None  # None at a site that cannot be the target
    detail: NonNegativeFloat | None = None  # how much fine detail its images have, in grey levels


class Screening(Settings):
    generated: NonNegativeInt = 0
    copies: NonNegativeInt = 0
    distance: NonNegativeFloat | None = None  # of the worst class from the real images, in feature space
    withheld: dict[NonNegativeInt, Reason] = Field(default_factory=dict)  # by label


class Samples(Answer):
    """`arrays` are synthetic `images` (N, S, S) and their `labels` (N,)."""

    kind: Literal["samples"] = "samples"
    screening: Screening


class Translation(Settings):
    """With a `reason`, the site keeps its own images."""

    reason: Reason | None = None
    structure: float | None = None
    auc_before: Share | None = None
    auc_after: Share | None = None


class Harmonised(Answer):
    kind: Literal["harmonised"] = "harmonised"
    translation: Translation


class Trained(Answer):
    """`arrays` are the trained weights."""

    image_count: PositiveInt


class GeneratorUpdate(Trained):
    kind: Literal["generator_update"] = "generator_update"


class Update(Trained):
    kind: Literal["update"] = "update"
    loss: float | None  # None when it is not finite, or private
    spend: Spend | None = None
    # What the site has spent in all its studies, this update included.
    epsilon: NonNegativeFloat | None = None
    delta: Share | None = None
    uncovered: bool = False  # it has also released weights or images without differential privacy


class Scores(Answer):
    kind: Literal["scores"] = "scores"
    auc: Share | None
    loss: float


class Calibration(Answer):
    kind: Literal["calibration"] = "calibration"
    scores: CalibrationScores
    distances: Distances | None


class Evaluation(Answer):
    """`arrays` may hold `auc` and `accuracy`, each over the same resamples of patients for every model."""

    kind: Literal["figures"] = "figures"
    metrics: SiteMetrics


class Receipt(Answer):
    kind: Literal["receipt"] = "receipt"


class Failure(Message):
    kind: Literal["failure"] = "failure"
    faults: tuple[Fault, ...] = Field(min_length=1)


def _kinds(base: type[Message]) -> list[type[Message]]:
    """The classes above that derive from `base` and can be sent."""
    found = [kind for child in base.__subclasses__() for kind in _kinds(child)]
    sendable = "kind" in base.model_fields and not base.model_fields["kind"].is_required()
    return [base, *found] if sendable else found


def _reader(kinds: list[type[Message]]) -> TypeAdapter[Any]:
    union: Any = Annotated[reduce(or_, kinds), Field(discriminator="kind")]
    return TypeAdapter(union)


Reply = Answer | Failure
REQUESTS = _kinds(Request)
_REQUEST, _REPLY = _reader(REQUESTS), _reader([*_kinds(Answer), Failure])


def failure(*faults: Fault) -> Failure:
    return Failure(faults=faults)


def read_request(blob: bytes) -> Request:
    """Raises ValueError on anything else."""
    return _REQUEST.validate_python(unpack(blob))


def read_reply(blob: bytes) -> Reply:
    """Never raises: what one site sends must not stop the server."""
    try:
        return _REPLY.validate_python(unpack(blob))
    except ValueError:
        return failure(Fault.GARBLED)


class Federation(Protocol):
    sites: tuple[str, ...]

    def ask(self, request: Request, *, sites: Sequence[str], deadline: float) -> dict[str, Reply]:
        """One reply per site asked. A site that gives none within `deadline` seconds gets a Failure."""
        ...
