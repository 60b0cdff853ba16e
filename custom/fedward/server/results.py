"""What a study leaves for its user in results.json, and its sheet of synthetic samples."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedward import __version__
from fedward.core.faults import Reason
from fedward.core.harmonisation import Translation
from fedward.core.model_folder import ModelCard
from fedward.core.packing import Arrays
from fedward.core.progress import StudyStopped
from fedward.core.run_folder import FORMAT_VERSION
from fedward.core.study import StudyConfig
from fedward.server.pool import Pool, why_withheld
from fedward.server.roster import Member
from fedward.server.state import RoundRecord

SHEET_COLUMNS = 10


def stopped_results(
    study: StudyConfig, history: tuple[RoundRecord, ...], stop: StudyStopped
) -> dict[str, Any]:
    return {**_common(study, history, stop.outcome), "error": str(stop), "test": None}


def completed_results(
    study: StudyConfig,
    history: tuple[RoundRecord, ...],
    card: ModelCard,
    *,
    members: Mapping[str, Member],
    pool: Pool,
    translations: Mapping[str, Translation],
    test: dict[str, Any],
    notes: list[str],
) -> dict[str, Any]:
    spent = {site: cost.model_dump() for record in history for site, cost in record.privacy.items()}
    return {
        **_common(study, history, "completed"),
        "best_round": card.round,
        "weights_digest": card.weights_digest,
        "notes": [
            *filter(None, [card.caution]),
            *notes,
            *(
                f"{site}'s ε does not cover all that it has released: some weights or images left without differential privacy."
                for site, cost in spent.items()
                if cost["uncovered"]
            ),
            *_notes(study, pool, translations),
        ],
        "validation": {"mean_auc": history[card.round - 1].mean_auc if history else None},
        "decision": card.decision.model_dump(),
        "test": test,
        "synthetic": {
            "source": study.synthetic.source,
            "pool_size": pool.size,
            "server_steps": sum(record.step.steps for record in history),
            "images_by_round": [record.step.images for record in history],
            "sites": {site: share.model_dump(mode="json") for site, share in pool.sites.items()},
        },
        "harmonisation": card.look
        and {
            "method": study.harmonisation.method,
            "target_site": card.look.target_site,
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


def _notes(study: StudyConfig, pool: Pool, translations: Mapping[str, Translation]) -> list[str]:
    notes = why_withheld(pool, study)
    if study.synthetic.source == "folder" and not pool.held_out:
        notes.append("The pool came from a folder. Whether its generator saw any test patient is unchecked.")
    if pool.sites and not pool.size:
        notes.append("The pool lacked a class, so the study went on without synthetic images.")
    return notes + [
        f"{site} keeps its own images: {one.reason.explanation}."
        for site, one in translations.items()
        if one.reason and one.reason != Reason.TARGET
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
    rows = []
    for label in np.unique(pool["labels"]):
        images = pool["images"][pool["labels"] == label]
        rows.append(np.hstack(list(images[np.linspace(0, len(images) - 1, SHEET_COLUMNS).astype(int)])))
    return np.vstack(rows)
