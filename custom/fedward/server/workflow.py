"""A whole study over any Federation: check, pool, harmonise, rounds, test. Running it again resumes it."""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from torch.utils.tensorboard import SummaryWriter

from fedward.core import model_folder, packing, run_folder
from fedward.core.errors import FedwardError, InputError
from fedward.core.harmonisation import Translation
from fedward.core.messages import Federation, Harmonise
from fedward.core.model_folder import Look, ModelCard
from fedward.core.packing import Arrays, Stored, digest
from fedward.core.pages import png_bytes
from fedward.core.progress import CHECKING, TRAINING, Progress, Report, StudyStopped
from fedward.core.storage import write_bytes, write_json
from fedward.core.study import StudyConfig
from fedward.nets.classifier import require_backbone
from fedward.server import evaluation, harmonising, results
from fedward.server.checkpoints import Checkpoints
from fedward.server.classifier_rounds import ClassifierRounds
from fedward.server.generator_rounds import federated_generator
from fedward.server.model import ServerModel, feature_weights, first_weights
from fedward.server.pool import Pool, gather
from fedward.server.pool_folder import read_pool_folder, spares_test_patients
from fedward.server.roster import Roster
from fedward.server.rounds import BudgetsSpent, report_round, run_rounds
from fedward.server.state import RoundRecord, RunState

# A job that FLARE has lost takes a few seconds to let go of the study.
LOCK_WAIT_SECONDS = 45


def run_study(
    study: StudyConfig, federation: Federation, folder: Path, report: Report, *, cache: Path | None = None
) -> None:
    """Leave results.json and model/ in `folder`, or raise StudyStopped. Studies may share a `cache`."""
    run = _Run(study, folder, report, cache or folder / "stages" / "features")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".study.lock", timeout=LOCK_WAIT_SECONDS):
            try:
                run.to_the_end(federation)
            except (FedwardError, OSError) as error:
                stop = _as_stop(error)
                # A refused study is not the one that this folder holds, and a finished one stays finished.
                with suppress(OSError):
                    if stop.outcome != "refused" and not run_folder.is_completed(folder):
                        write_json(
                            folder / run_folder.RESULTS,
                            results.stopped_results(study, run.state.history, stop),
                        )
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
    roster: Roster
    checkpoints: Checkpoints

    def __init__(self, study: StudyConfig, folder: Path, report: Report, cache: Path) -> None:
        self.study, self.folder, self.report, self.cache = study, folder, report, cache
        self.state, self.pool = RunState({}), Pool()
        self.translations: dict[str, Translation] = {}
        self.notes: list[str] = []

    def to_the_end(self, federation: Federation) -> None:
        self.report(Progress(stage=CHECKING))
        require_backbone(self.study.network)
        require_backbone(self.study.screen_network)
        self.checkpoints, self.roster = Checkpoints(self.folder), Roster(federation, self.study, self.folder)
        if run_folder.is_completed(self.folder):
            can_fill_gap = (
                run_folder.read_results(self.folder)["test"]["missed"] and not self.roster.checked.missed
            )
            if not can_fill_gap:
                return
        self.roster.checked.require(self.roster.quorum, "Resuming the study")
        card, frozen, trained = self._finished_model() if self.study.evaluation.model else self._train()
        self.report(Progress(stage="Testing the model"))
        judge = evaluation.Evaluation(
            self.roster, digest(frozen), card.look.key if card.look else None, trained
        )
        test = judge.test(card)
        model_folder.write_model(self.folder / "model", card, frozen | trained, self.pool.arrays)
        packing.save(self.folder / run_folder.RESAMPLES, Stored(arrays=evaluation.resamples_of(test)))
        if self.pool.sites and self.pool.size:  # only images that the sites have screened
            write_bytes(self.folder / run_folder.SAMPLES, png_bytes(results.sample_sheet(self.pool.arrays)))
        content = results.completed_results(
            self.study,
            self.state.history,
            card,
            members=self.roster.members,
            pool=self.pool,
            translations=self.translations,
            test=evaluation.summarise(test),
            notes=self.notes,
        )
        write_json(self.folder / run_folder.RESULTS, content)

    def _train(self) -> tuple[ModelCard, Arrays, Arrays]:
        """The chosen model, and its frozen and trained weights."""
        study, roster, key = self.study, self.roster, self.roster.enrolment.key
        first = self.checkpoints.once(
            "weights",
            Stored,
            lambda: first_weights(study.network, len(study.classes), seed=study.seed),
            key=key,
        ).arrays
        self.pool = self.checkpoints.once("pool", Pool, self._make_pool, key=key)
        teaching = self.pool.arrays if study.synthetic.source != "none" else {}
        model, inputs = (
            ServerModel(study, first, teaching, cache=self.cache),
            f"{digest(first)} {digest(self.pool.arrays)}",
        )
        frozen, start = (model.network.weights(trained=trained) for trained in (False, True))
        del first
        look = Look(key=key, target_site=self.pool.target) if self.pool.target else None
        shared = self._prepare_sites(frozen, start, look)
        mixed = roster.share(teaching, roster.trainers) if teaching and study.synthetic.site_share else None
        rounds = ClassifierRounds(study, roster, model, shared, look.key if look else None, mixed)
        self._play(rounds, start, inputs)
        best = self.state.best_weights
        self.report(Progress(stage="Fixing calibration and threshold"))
        judge = evaluation.Evaluation(roster, rounds.frozen, rounds.look, best)
        reference = model.reference(best)
        decision, familiar, notes = judge.calibrate(reference)
        self.notes += notes
        card = ModelCard(
            study=study,
            round=self.state.best_round,
            weights_digest=digest(frozen | best),
            decision=decision,
            look=look,
            cohorts={site: roster.members[site].cohort for site in roster.trainers},
            familiar=familiar,
            reference=reference,
        )
        return card, frozen, best

    def _play(self, rounds: ClassifierRounds, start: Arrays, inputs: str) -> None:
        total = self.study.rounds
        self.state = self.checkpoints.latest(start, inputs=inputs)
        report_round(self.report, TRAINING, self.state, total)
        # The purge hides the rounds that a damaged checkpoint has undone.
        with SummaryWriter(str(self.folder / "tensorboard"), purge_step=self.state.round + 1) as board:
            try:
                for state in run_rounds(
                    rounds.play, self.state, self.checkpoints, total=total, inputs=inputs
                ):
                    self.state = state
                    _plot(board, state.history[-1])
                    report_round(self.report, TRAINING, state, total)
            except BudgetsSpent as stop:
                self.notes.append(
                    f"Training stopped after round {self.state.round} of {total}: "
                    f"the privacy budget is spent at {', '.join(stop.sites)}."
                )

    def _finished_model(self) -> tuple[ModelCard, Arrays, Arrays]:
        """An evaluation job's model. None of it trains, so all of it counts as frozen."""
        source = self.study.evaluation.model_folder
        if (
            source is None
            or (card := model_folder.read_card(source)).weights_digest != self.study.evaluation.model
        ):
            raise InputError("This evaluation job lacks its model. Give the model's folder as the study.")
        weights = model_folder.read_weights(source, card)
        if card.look:
            self.pool = Pool(arrays=model_folder.read_pool(source))
        self._prepare_sites(weights, {}, card.look)
        return card, weights, {}

    def _make_pool(self) -> Pool:
        study, roster, source = self.study, self.roster, self.study.synthetic.source
        if study.synthetic.folder is not None:
            folder = Path(study.synthetic.folder)
            cohorts = {site: member.cohort for site, member in roster.members.items()}
            return Pool(
                arrays=read_pool_folder(folder, study), held_out=spares_test_patients(folder, study, cohorts)
            )
        if source == "none" and not study.harmonised:
            return Pool()
        self.report(Progress(stage="Making the synthetic pool"))
        features = roster.share(feature_weights(study).arrays, roster.trainers)
        if study.harmonised:
            return harmonising.target_pool(roster, self.checkpoints, self.report, features=features)
        generator = federated_generator(roster, self.folder, self.report) if source == "federated" else {}
        return gather(roster, roster.trainers, self.report, features=features, generator=generator)

    def _prepare_sites(self, frozen: Arrays, trained: Arrays, look: Look | None) -> str:
        """Returns the digest by which the sites know the frozen weights."""
        roster, sites = self.roster, self.roster.federation.sites
        name = roster.share(frozen, sites)
        if look:
            self.report(Progress(stage="Fitting the translators"))
            # An evaluation job's sites may be new, and share no more than a name with the target.
            target = look.target_site if roster.trainers else ""
            pool = roster.share(self.pool.arrays, sites)
            request = Harmonise(
                study=self.study, frozen=name, look=look.key, pool=pool, target=target, arrays=trained
            )
            self.translations = harmonising.harmonise(roster, request, self.checkpoints)
        return name


def _plot(board: SummaryWriter, record: RoundRecord) -> None:
    values = {"validation/mean_auc": record.mean_auc}
    values |= {f"training_loss/{site}": loss for site, loss in record.trained.items()}
    values |= {f"validation_auc/{site}": scores.auc for site, scores in record.validation.items()}
    for tag, value in values.items():
        if value is not None:
            board.add_scalar(tag, value, record.round)
    board.flush()
