"""What a study leaves in its folder, whether it is completed or stopped."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from torch.utils.tensorboard import SummaryWriter
from torchvision.utils import make_grid

from fedward import __version__
from fedward.config.study import StudyConfig
from fedward.errors import FedwardError, InputError
from fedward.protocol.faults import Fault, Reason
from fedward.protocol.messages import Evaluation, Translation
from fedward.protocol.progress import StudyStopped
from fedward.server import evaluation
from fedward.server.checkpoints import Checkpoints
from fedward.server.drift import drift
from fedward.server.participants import Answers
from fedward.server.pool import Pool, why_withheld
from fedward.server.site_classifiers import SiteClassifiers
from fedward.server.state import RoundRecord, mean_of
from fedward.storage import model_folder, packing, run_folder
from fedward.storage.files import write_bytes, write_json
from fedward.storage.model_folder import ModelCard
from fedward.storage.packing import Arrays
from fedward.storage.pages import png_bytes
from fedward.storage.run_folder import FORMAT_VERSION

SHEET_COLUMNS = 10
# A job that FLARE has lost takes a few seconds to let go of the study.
LOCK_WAIT_SECONDS = 45


class FirstWeights(packing.Stored):
    """The model before round one, as the sites found it: what phantoms alone gave, or the one that is continued.

    With the former, `arrays` hold a `sheet` of the phantoms.
    """

    count: int = 0
    steps: int = 0
    validation_auc: dict[str, float | None]  # by site

    @property
    def mean_auc(self) -> float | None:
        return mean_of(list(self.validation_auc.values()))


@dataclass(frozen=True)
class FinishedModel:
    """A model that is ready to be tested, and how it came about."""

    card: ModelCard
    frozen: Arrays
    trained: Arrays
    sites: SiteClassifiers
    pool: Pool
    translations: Mapping[str, Translation]
    history: tuple[RoundRecord, ...] = ()
    notes: Sequence[str] = ()
    start: FirstWeights | None = None


def write_results(folder: Path, model: FinishedModel, test: Answers[Evaluation]) -> None:
    card = model.card
    if not model.sites.study.evaluation.model:
        card = card.model_copy(update={"first_test": evaluation.first_test(test)})
    model_folder.write_model(folder / "model", card, model.frozen | model.trained, model.pool.arrays)
    packing.save(folder / run_folder.RESAMPLES, packing.Stored(arrays=evaluation.resamples_of(test)))
    if model.pool.sites and model.pool.size:  # only images that the sites have screened
        write_bytes(folder / run_folder.SAMPLES, png_bytes(sample_sheet(model.pool.arrays)))
    if model.start and not model.sites.study.start_from:
        write_bytes(folder / run_folder.PHANTOMS, png_bytes(model.start.arrays["sheet"]))
    write_json(folder / run_folder.RESULTS, _completed(model, test))


@contextmanager
def exclusive_use(folder: Path, study: StudyConfig) -> Iterator[None]:
    """Hold the study's folder. Any known error becomes a StudyStopped, and goes in results.json."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".study.lock", timeout=LOCK_WAIT_SECONDS):
            try:
                yield
            except (FedwardError, OSError) as error:
                stop = _as_stop(error)
                # A refused study is not the one that this folder holds, and a finished one stays finished.
                with suppress(OSError):
                    if stop.outcome != "refused" and not run_folder.is_completed(folder):
                        content = _common(study, Checkpoints(folder).history(), stop.outcome)
                        write_json(folder / run_folder.RESULTS, content | {"error": str(stop), "test": None})
                raise stop from error
    except Timeout:
        raise StudyStopped(
            "refused", f"The study '{study.name}' is already running. Wait for it, or abort it."
        ) from None
    except OSError as error:
        raise _as_stop(error) from error


def _as_stop(error: Exception) -> StudyStopped:
    if isinstance(error, StudyStopped):
        return error
    if isinstance(error, OSError):
        message = f"The server cannot use the study's folder: {error}. Mend that, and run the study again to resume."
        return StudyStopped("failed", message)
    return StudyStopped("refused" if isinstance(error, InputError) else "failed", str(error))


def _completed(model: FinishedModel, test: Answers[Evaluation]) -> dict[str, Any]:
    study, members, card, history = (
        model.sites.study,
        model.sites.participants.members,
        model.card,
        model.history,
    )
    pool, translations, notes, start = model.pool, model.translations, model.notes, model.start
    left_out = model.sites.participants.enrolment.left_out
    spent = {site: cost.model_dump() for record in history for site, cost in record.privacy.items()}
    return {
        **_common(study, history, "completed"),
        "best_round": card.round,
        "weights_digest": card.weights_digest,
        "notes": [
            *filter(None, [card.caution]),
            *_refusals(left_out, test, history),
            *notes,
            *(
                f"{site} {Fault.FEW_NEW_PATIENTS.explanation}"
                for site in test.with_fault(Fault.FEW_NEW_PATIENTS)
            ),
            *_about_ancestors(study, private=bool(spent)),
            *(
                f"{site}'s ε does not cover all that it has released: some weights or images left without differential privacy."
                for site, cost in spent.items()
                if cost["uncovered"]
            ),
            *_notes(study, pool, translations),
        ],
        "validation": {"mean_auc": history[card.round - 1].mean_auc if history else start and start.mean_auc},
        "decision": card.decision.model_dump(),
        "test": evaluation.summarise(test, card, study.evaluation.subgroups),
        "drift": drift(test, card) if study.evaluation.of_later_patients else None,
        "continued": {"validation_auc": start.validation_auc, "mean_auc": start.mean_auc}
        if start and study.start_from
        else None,
        "left_out": left_out,
        "synthetic": {
            "source": study.synthetic.source,
            "phantoms": _phantoms(study, start),
            "pool_size": pool.size,
            "server_steps": sum(record.step.steps for record in history),
            "images_by_round": [record.step.images for record in history],
            "sites": {site: share.model_dump(mode="json") for site, share in pool.sites.items()},
        },
        "harmonisation": (target := card.harmonisation.target_site if card.harmonisation else pool.target)
        and {
            "method": study.harmonisation.method,
            "target_site": target,
            "kept": card.harmonisation is not None,
            "complexity": pool.complexity,
            "sites": {
                site: {"translated": not one.reason, **one.model_dump(mode="json")}
                for site, one in translations.items()
            },
        },
        "sites": {
            site: {
                "training_images": member.image_count,
                "rounds_trained": sum(site in record.trained for record in history),
                "privacy": spent.get(site),
                "simulated": member.simulated,
                "cohort": member.cohort,
            }
            for site, member in members.items()
        },
    }


def _phantoms(study: StudyConfig, start: FirstWeights | None) -> dict[str, Any] | None:
    """A continued model did not begin from this study's phantoms."""
    if start is None or study.start_from:
        return None
    return start.model_dump(exclude={"format_version"}) | {"mean_auc": start.mean_auc}


def _about_ancestors(study: StudyConfig, *, private: bool) -> list[str]:
    if not (private and study.lineage):
        return []
    if plain := [ancestor.name for ancestor in study.lineage if not ancestor.private]:
        return [
            f"This model continues {', '.join(plain)}, which did not ask for differential privacy. No ε here covers what was learned without it."
        ]
    return [
        "Each ε is that site's own account. It includes the earlier models only if the same site folder trained them."
    ]


def _refusals(
    left_out: Mapping[str, str], test: Answers[Evaluation], history: Sequence[RoundRecord]
) -> list[str]:
    words = {"declined": "declined the study", "undecided": "did not approve the study in time"}
    notes = [f"{site} {words[why]}, and had no part in it." for site, why in left_out.items()]
    for site in test.with_fault(Fault.DECLINED):
        last = max((record.round for record in history if site in record.trained), default=None)
        trained = f"Its updates up to round {last} were used" if last else "It had trained in no round"
        notes.append(f"{site} withdrew from the study. {trained}, and the model was not tested there.")
    return notes


def _notes(study: StudyConfig, pool: Pool, translations: Mapping[str, Translation]) -> list[str]:
    notes = why_withheld(pool, study)
    if study.synthetic.source == "folder" and not pool.held_out:
        notes.append("The pool came from a folder. Whether its generator saw any test patient is unchecked.")
    if pool.sites and not pool.size:
        notes.append("The pool lacked a class, so the study went on without synthetic images.")
    return notes + [
        f"{site} keeps its own images: {one.reason.explanation}."
        for site, one in translations.items()
        if one.reason and one.reason not in (Reason.TARGET, Reason.NO_GAIN)
    ]


def _common(study: StudyConfig, history: tuple[RoundRecord, ...], status: str) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "status": status,
        "fedward": __version__,
        "rounds_completed": len(history),
        "study": study.model_dump(mode="json"),
        "rounds": [record.model_dump() for record in history],
    }


def sample_sheet(pool: Arrays) -> NDArray[np.uint8]:
    """A row for each class, taken evenly through the pool."""
    classes = (pool["images"][pool["labels"] == label] for label in np.unique(pool["labels"]))
    shown = np.concatenate([own[np.linspace(0, len(own) - 1, SHEET_COLUMNS).astype(int)] for own in classes])
    return make_grid(torch.from_numpy(shown)[:, None], SHEET_COLUMNS, padding=0)[0].numpy()


def plot_round(board: SummaryWriter, record: RoundRecord) -> None:
    values = {"validation/mean_auc": record.mean_auc}
    values |= {f"training_loss/{site}": loss for site, loss in record.trained.items()}
    values |= {f"validation_auc/{site}": scores.auc for site, scores in record.validation.items()}
    for tag, value in values.items():
        if value is not None:
            board.add_scalar(tag, value, record.round)
    board.flush()
