"""What a study leaves for its user: results.json, which is also its completion record, and model/."""

from pathlib import Path
from typing import Any

import safetensors.numpy

from fedward import __version__
from fedward.core.messages import Scores
from fedward.core.packing import Arrays, digest
from fedward.core.progress import StudyStopped
from fedward.core.storage import read_json, write_bytes, write_json
from fedward.core.study import StudyConfig
from fedward.server.pool import Pool
from fedward.server.roster import Answers, Member
from fedward.server.state import RunState, mean_of

FORMAT_VERSION = 1


def is_completed(folder: Path) -> bool:
    results = folder / "results.json"
    model_is_whole = all((folder / "model" / name).exists() for name in ("model.json", "weights.safetensors"))
    return model_is_whole and results.exists() and read_results(folder)["status"] == "completed"


def read_results(folder: Path) -> dict[str, Any]:
    return read_json(folder / "results.json", format_version=FORMAT_VERSION)


def write_model(folder: Path, study: StudyConfig, weights: Arrays, *, round_number: int) -> None:
    write_bytes(folder / "model" / "weights.safetensors", safetensors.numpy.save(weights))
    description = {
        "format_version": FORMAT_VERSION,
        "fedward": __version__,
        "classes": study.classes,
        "network": study.network.model_dump(),
        "round": round_number,
        "weights_digest": digest(weights),
    }
    write_json(folder / "model" / "model.json", description)


def stopped_results(study: StudyConfig, state: RunState | None, stop: StudyStopped) -> dict[str, Any]:
    return {**_common(study, state, stop.outcome), "error": str(stop), "test": None}


def completed_results(
    study: StudyConfig, state: RunState, members: dict[str, Member], pool: Pool, test: Answers[Scores]
) -> dict[str, Any]:
    shown = {"auc", "auc_interval", "accuracy", "images", "patients"}
    return {
        **_common(study, state, "completed"),
        "best_round": state.best_round,
        "validation": {"mean_auc": state.history[state.best_round - 1].mean_auc},
        "test": {
            "mean_auc": mean_of([scores.auc for scores in test.given.values()]),
            "sites": {site: scores.model_dump(include=shown) for site, scores in test.given.items()},
            "missed": test.missed,
        },
        "synthetic": {
            "source": study.synthetic.source,
            "pool_size": pool.size,
            "server_steps": sum(record.server_steps for record in state.history),
            "sites": pool.sites,
        },
        "harmonisation": None,
        "sites": {
            site: {
                "training_images": member.image_count,
                "rounds_trained": sum(site in record.trained for record in state.history),
            }
            for site, member in members.items()
        },
    }


def _common(study: StudyConfig, state: RunState | None, status: str) -> dict[str, Any]:
    history = state.history if state else ()
    return {
        "format_version": FORMAT_VERSION,
        "status": status,
        "fedward": __version__,
        "rounds_completed": len(history),
        "study": study.model_dump(mode="json"),
        "rounds": [record.model_dump() for record in history],
    }
