"""The closed set of messages between the server and a site, and the Federation that carries them."""

from collections.abc import Sequence
from typing import Annotated, Literal, Protocol

from pydantic import Field, NonNegativeInt, PositiveInt, TypeAdapter

from fedward import __version__
from fedward.core.faults import Fault
from fedward.core.packing import Packed, unpack
from fedward.core.study import StudyConfig

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Share = Annotated[float, Field(ge=0, le=1)]


class Message(Packed):
    version: str = Field(__version__, pattern=r"^[\w.+-]{1,32}$")


class Check(Message):
    """Can this site take part?"""

    kind: Literal["check"] = "check"
    study: StudyConfig


class Store(Message):
    """Keep these arrays, which later requests name by digest. So frozen weights and the pool travel once."""

    kind: Literal["store"] = "store"
    study: StudyConfig


class Generate(Message):
    kind: Literal["generate"] = "generate"
    study: StudyConfig
    per_class: dict[str, PositiveInt]  # by site


class Train(Message):
    """`arrays` are the weights that change in training."""

    kind: Literal["train"] = "train"
    study: StudyConfig
    round: NonNegativeInt
    frozen: Digest
    pool: Digest | None = None


class Evaluate(Message):
    """`arrays` are the weights that change in training."""

    kind: Literal["evaluate"] = "evaluate"
    study: StudyConfig
    split: Literal["validation", "test"]
    frozen: Digest


class Answer(Message):
    cohort: Digest  # one hash of all the site's data, so that a change during a study is noticed


class Status(Answer):
    kind: Literal["status"] = "status"
    image_count: PositiveInt
    stored: tuple[Digest, ...]


class Samples(Answer):
    """`arrays` are synthetic `images` (N, S, S) and their `labels` (N,)."""

    kind: Literal["samples"] = "samples"
    generated: NonNegativeInt


class Update(Answer):
    """`arrays` are the trained weights."""

    kind: Literal["update"] = "update"
    image_count: PositiveInt
    loss: float | None  # None when it is not finite


class Scores(Answer):
    kind: Literal["scores"] = "scores"
    auc: Share | None  # None with one class in the split
    auc_interval: tuple[Share, Share] | None
    accuracy: Share
    loss: float
    images: PositiveInt
    patients: PositiveInt


class Failure(Message):
    kind: Literal["failure"] = "failure"
    faults: tuple[Fault, ...] = Field(min_length=1)


Request = Check | Store | Generate | Train | Evaluate
Reply = Status | Samples | Update | Scores | Failure
_REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="kind")])
_REPLY: TypeAdapter[Reply] = TypeAdapter(Annotated[Reply, Field(discriminator="kind")])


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
