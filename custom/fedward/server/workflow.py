"""A whole study over any Federation: check, pool, rounds, test. Running it again resumes it."""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from torch.utils.tensorboard import SummaryWriter

from fedward.core.errors import FedwardError, InputError
from fedward.core.messages import Federation
from fedward.core.packing import Stored, digest
from fedward.core.progress import CHECKING, Progress, Report, StudyStopped
from fedward.core.storage import write_json
from fedward.core.study import StudyConfig
from fedward.nets.classifier import require_backbone
from fedward.server import results
from fedward.server.checkpoints import Checkpoints
from fedward.server.model import ServerModel, first_weights
from fedward.server.pool import Pool, make_pool
from fedward.server.roster import Roster
from fedward.server.rounds import Rounds
from fedward.server.state import RoundRecord, RunState

# A job that FLARE has lost takes a few seconds to let go of the study.
LOCK_WAIT_SECONDS = 45


def run_study(study: StudyConfig, federation: Federation, folder: Path, report: Report) -> None:
    """Leave results.json and model/ in `folder`, or raise StudyStopped."""
    run = _Run(study, federation, folder, report)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".study.lock", timeout=LOCK_WAIT_SECONDS):
            try:
                run.to_the_end()
            except (FedwardError, OSError) as error:
                stop = _as_stop(error)
                # A refused study is not the one that this folder holds, and a finished one stays finished.
                with suppress(OSError):
                    if stop.outcome != "refused" and not results.is_completed(folder):
                        write_json(folder / "results.json", results.stopped_results(study, run.state, stop))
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


class _Run:
    def __init__(self, study: StudyConfig, federation: Federation, folder: Path, report: Report) -> None:
        self.study, self.federation, self.folder, self.report = study, federation, folder, report
        self.state: RunState | None = None

    def to_the_end(self) -> None:
        study, checkpoints = self.study, Checkpoints(self.folder)
        self.report(Progress(stage=CHECKING))
        require_backbone(study.network)
        roster = Roster(self.federation, study, self.folder)
        if results.is_completed(self.folder):
            can_fill_gap = results.read_results(self.folder)["test"]["missed"] and not roster.checked.missed
            if not can_fill_gap:
                return
        roster.checked.require(roster.quorum, "Resuming the study")
        first = checkpoints.once("weights", Stored, lambda: first_weights(study), key=roster.enrolment.key)
        self.report(Progress(stage="Making the synthetic pool"))
        pool = checkpoints.once("pool", Pool, lambda: make_pool(study, roster), key=roster.enrolment.key)
        model = ServerModel(study, first.arrays, pool)
        frozen, inputs = model.network.weights(trained=False), f"{digest(first.arrays)} {digest(pool.arrays)}"
        self.state = checkpoints.latest(inputs=inputs) or RunState(model.network.weights(trained=True))
        del first
        mixed = pool.size and study.synthetic.site_share
        rounds = Rounds(
            study, roster, model, roster.share(frozen), roster.share(pool.arrays) if mixed else None
        )
        with SummaryWriter(str(self.folder / "tensorboard"), purge_step=self.state.round + 1) as board:
            while self.state.round < study.rounds:
                self._report_rounds(self.state)
                state = rounds.run(self.state)
                checkpoints.save(state, inputs=inputs)
                self.state = state
                _plot(board, state.history[-1])
        self._report_rounds(self.state)
        self.report(Progress(stage="Testing the best model"))
        test = rounds.test(self.state.best_weights)
        results.write_model(
            self.folder, study, frozen | self.state.best_weights, round_number=self.state.best_round
        )
        write_json(
            self.folder / "results.json",
            results.completed_results(study, self.state, roster.members, pool, test),
        )

    def _report_rounds(self, state: RunState) -> None:
        notes = []
        if state.history:
            last = state.history[-1]
            if last.mean_auc is not None:
                notes.append(f"validation AUC {last.mean_auc:.3f}")
            if missed := sorted({*last.missed_training, *last.missed_validation}):
                notes.append(f"without {', '.join(missed)}")
        self.report(
            Progress(stage="Training", done=state.round, total=self.study.rounds, detail=", ".join(notes))
        )


def _plot(board: SummaryWriter, record: RoundRecord) -> None:
    values = {"validation/mean_auc": record.mean_auc}
    values |= {f"training_loss/{site}": loss for site, loss in record.trained.items()}
    values |= {f"validation_auc/{site}": scores.auc for site, scores in record.validation.items()}
    for tag, value in values.items():
        if value is not None:
            board.add_scalar(tag, value, record.round)
    board.flush()
