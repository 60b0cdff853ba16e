"""A whole study over any Federation, as a list of stages. Running it again resumes it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from fedward.classifier.devices import best_device
from fedward.classifier.encoder import require_backbone
from fedward.classifier.features import FeatureSource, feature_source
from fedward.classifier.network import Classifier
from fedward.config.study import StudyConfig
from fedward.errors import InputError
from fedward.images import ImageSet
from fedward.protocol.faults import Fault
from fedward.protocol.messages import Federation, Harmonise, StudyPlan, Translation
from fedward.protocol.progress import CHECKING, TRAINING, Progress, ProgressCallback
from fedward.server import ccva
from fedward.server.checkpoints import Checkpoints
from fedward.server.delivery import send_home
from fedward.server.evaluation import calibrate, evaluate, reference_point
from fedward.server.generator_rounds import federated_generator
from fedward.server.initial_weights import feature_weights, initial_weights
from fedward.server.participants import BudgetsSpent, Participants
from fedward.server.phantom_training import PhantomTraining, head_weights, step_features, train_on_phantoms
from fedward.server.pool import Pool, gather
from fedward.server.pool_folder import read_pool_folder, spares_test_patients
from fedward.server.probe_round import run_probe_round
from fedward.server.results import (
    FinishedModel,
    FirstWeights,
    exclusive_use,
    plot_round,
    sample_sheet,
    write_results,
)
from fedward.server.round import run_round
from fedward.server.site_classifiers import SiteClassifiers
from fedward.server.state import RunState
from fedward.server.translation_trial import train_and_choose
from fedward.storage import model_folder, run_folder
from fedward.storage.array_cache import ArrayCache
from fedward.storage.model_folder import HarmonisationTarget, ModelCard
from fedward.storage.packing import Arrays, Stored, digest


def run_study(
    study: StudyConfig,
    federation: Federation,
    folder: Path,
    report: ProgressCallback,
    *,
    cache: Path | None = None,
    plan: StudyPlan | None = None,
    write_report: Callable[[Path], object] | None = None,
) -> None:
    """Leave results.json and model/ in `folder`, or raise StudyStopped. Studies may share a `cache`.

    `plan` is the comparison that the study is a run of. With `write_report`, each site gets the model and the report.
    """
    with exclusive_use(folder, study):
        participants = check_sites(study, federation, folder, report, plan)
        if not nothing_is_left_to_do(participants, folder):
            participants.checked.require(participants.quorum, "Resuming the study")
            if study.evaluation.model:
                model = open_model(participants, folder, report)
            else:
                model = train_model(participants, folder, report, cache or folder / "stages" / "features")
            report(Progress(stage="Testing the model"))
            write_results(folder, model, evaluate(model.sites, model.trained, model.card))
        if write_report:
            report(Progress(stage="Writing the report"))
            write_report(folder)
            send_home(participants, folder, report)


def train_model(
    participants: Participants, folder: Path, report: ProgressCallback, cache: Path
) -> FinishedModel:
    study, checkpoints, key = participants.study, Checkpoints(folder), participants.enrolment.key
    network, weights_digest = load_network(study, checkpoints, key)
    phantoms = start_from_phantoms(study, network, checkpoints, report, key)
    frozen, first = network.weights(trained=False), network.weights(trained=True)
    pool = checkpoints.once("pool", Pool, lambda: make_pool(participants, folder, report), key=key)
    target = HarmonisationTarget(translator_id=key, target_site=pool.target) if pool.target else None
    sites, translations = send_to_sites(participants, frozen, first, pool, target, folder, report)
    start = None
    if phantoms or study.start_from:
        start = checkpoints.once(
            "start", FirstWeights, partial(validate_start, sites, first, phantoms), key=key
        )
    features = ArrayCache(cache / f"{digest(frozen)[:24]}-{study.network.image_size}")
    inputs = [weights_digest, digest(pool.arrays), *([digest(phantoms.arrays)] if phantoms else [])]
    pools = pool_features(study, pool, phantoms, network, features)

    def from_first(
        sites: SiteClassifiers, into: Path, report: ProgressCallback
    ) -> tuple[RunState, list[str]]:
        network.load(first)
        return run_rounds(sites, network, pools, into, report, inputs=" ".join(inputs))

    sites, state, notes, translations = train_and_choose(sites, translations, from_first, folder, report)
    report(Progress(stage="Fixing calibration and threshold"))
    reference = reference_point(network, state.best_weights)
    decision, feature_stats, calibration_notes = calibrate(sites, state.best_weights, reference)
    card = ModelCard(
        study=study,
        reader=study.reader,
        round=state.best_round,
        weights_digest=digest(frozen | state.best_weights),
        decision=decision,
        harmonisation=target if sites.translator_id else None,
        cohorts={site: participants.members[site].cohort for site in participants.trainers},
        familiar=feature_stats,
        reference=reference,
    )
    return FinishedModel(
        card,
        frozen,
        state.best_weights,
        sites,
        pool,
        translations,
        state.history,
        notes + calibration_notes,
        start,
    )


def open_model(participants: Participants, folder: Path, report: ProgressCallback) -> FinishedModel:
    """The model of a study that only tests. None of it trains, so all of it counts as frozen."""
    source, card = given_model(participants.study)
    weights = model_folder.read_weights(source, card)
    pool = Pool(arrays=model_folder.read_pool(source)) if card.harmonisation else Pool()
    sites, translations = send_to_sites(participants, weights, {}, pool, card.harmonisation, folder, report)
    return FinishedModel(card, weights, {}, sites, pool, translations)


def given_model(study: StudyConfig) -> tuple[Path, ModelCard]:
    """The model that the study tests or continues."""
    source, wanted = study.evaluation.model_folder, study.evaluation.model or study.start_from
    if (
        not (source and model_folder.find_model(source))
        or (card := model_folder.read_card(source)).weights_digest != wanted
    ):
        raise InputError("This job lacks its model. Give the model's folder as the study, or as start_from.")
    if not study.evaluation.model and study.lineage != (*card.study.lineage, card.as_ancestor()):
        raise InputError(
            "The study's lineage is not that of its model. Give the model's folder as start_from."
        )
    return source, card


def check_sites(
    study: StudyConfig, federation: Federation, folder: Path, report: ProgressCallback, plan: StudyPlan | None
) -> Participants:
    report(Progress(stage=CHECKING))
    require_backbone(study.network)
    require_backbone(study.screen_network)
    return Participants(federation, study, folder, report, plan)


def nothing_is_left_to_do(participants: Participants, folder: Path) -> bool:
    """A completed study is tested again if a site missed the test, and all that have not withdrawn are back."""
    if not run_folder.is_completed(folder):
        return False
    checked, missed = participants.checked, run_folder.read_results(folder)["test"]["missed"]
    withdrawn = missed.keys() & checked.with_fault(Fault.DECLINED)
    return not missed.keys() - withdrawn or bool(checked.missed.keys() - withdrawn)


def load_network(study: StudyConfig, checkpoints: Checkpoints, key: str) -> tuple[Classifier, str]:
    """The server's own copy, with the initial weights, and their digest."""
    make = partial(initial_weights, study.network, len(study.classes), seed=study.seed)
    if study.start_from:
        weights = model_folder.read_weights(*given_model(study))
    else:
        weights = checkpoints.once("weights", Stored, make, key=key).arrays
    network = Classifier(study.network, len(study.classes)).to(best_device())
    network.load(weights)
    return network, digest(weights)


def start_from_phantoms(
    study: StudyConfig, network: Classifier, checkpoints: Checkpoints, report: ProgressCallback, key: str
) -> PhantomTraining | None:
    """Give the network the head that phantoms have trained, if the study uses them. A continued model keeps its own."""
    if not study.synthetic.uses_phantoms:
        return None
    make = partial(train_on_phantoms, network, study.synthetic.phantom, report)
    phantoms = checkpoints.once("phantoms", PhantomTraining, make, key=key)
    if not study.start_from:
        network.load(head_weights(phantoms, study))
    return phantoms


def validate_start(sites: SiteClassifiers, weights: Arrays, phantoms: PhantomTraining | None) -> FirstWeights:
    """For the report alone. Nothing is chosen by it."""
    aucs = {site: scores.auc for site, scores in sites.validate(weights, 0).given.items()}
    if phantoms is None or sites.study.start_from:
        return FirstWeights(validation_auc=aucs)
    sheet = {"sheet": sample_sheet(phantoms.pool)}
    return FirstWeights(count=phantoms.count, steps=phantoms.steps, validation_auc=aucs, arrays=sheet)


def make_pool(participants: Participants, folder: Path, report: ProgressCallback) -> Pool:
    study, source = participants.study, participants.study.synthetic.source
    if study.synthetic.folder is not None:
        files = Path(study.synthetic.folder)
        cohorts = {site: member.cohort for site, member in participants.members.items()}
        return Pool(
            arrays=read_pool_folder(files, study), held_out=spares_test_patients(files, study, cohorts)
        )
    if not study.synthetic.uses_generator and not study.harmonised:
        return Pool()
    report(Progress(stage="Making the synthetic pool"))
    features = participants.share(feature_weights(study).arrays, participants.trainers)
    if study.harmonised:
        return ccva.target_pool(participants, Checkpoints(folder), report, features=features)
    generator = federated_generator(participants, folder, report) if source == "federated" else {}
    return gather(participants, participants.trainers, report, features=features, generator=generator)


def pool_features(
    study: StudyConfig, pool: Pool, phantoms: PhantomTraining | None, network: Classifier, cache: ArrayCache
) -> list[FeatureSource]:
    """What the server's step draws from. A generator's pool may serve harmonisation alone."""
    pools = [step_features(phantoms, study, network, cache)] if phantoms else []
    if study.synthetic.uses_generator and pool.size:
        pools.append(feature_source(ImageSet.synthetic(pool.arrays), network, cache, bf16=True))
    return pools


def send_to_sites(
    participants: Participants,
    frozen: Arrays,
    trained: Arrays,
    pool: Pool,
    target: HarmonisationTarget | None,
    folder: Path,
    report: ProgressCallback,
) -> tuple[SiteClassifiers, dict[str, Translation]]:
    """Send the sites what travels only once, and have them fit their translators."""
    study, everyone = participants.study, participants.sites
    sites = SiteClassifiers(
        participants, participants.share(frozen, everyone), target.translator_id if target else None
    )
    translations = {}
    if target:
        report(Progress(stage="Fitting the translators"))
        # An evaluation job's sites may be new, and share no more than a name with the target.
        name = target.target_site if participants.trainers else ""
        request = sites.request(
            Harmonise, trained, pool=participants.share(pool.arrays, everyone), target=name
        )
        translations = ccva.harmonise(participants, request, Checkpoints(folder))
    if participants.trainers and pool.size and study.synthetic.uses_generator and study.synthetic.site_share:
        sites = replace(sites, pool=participants.share(pool.arrays, participants.trainers))
    return sites, translations


def run_rounds(
    sites: SiteClassifiers,
    network: Classifier,
    pools: list[FeatureSource],
    folder: Path,
    report: ProgressCallback,
    *,
    inputs: str,
) -> tuple[RunState, list[str]]:
    """The state after the last round, and a note if that came early."""
    total, one_round = sites.study.rounds, partial(run_round, sites=sites, network=network, pools=pools)
    if sites.study.network.head == "probe":
        one_round = partial(run_probe_round, sites=sites)
    states = Checkpoints(folder).run_rounds(
        one_round, network.weights(trained=True), total=total, inputs=inputs
    )
    state = next(states)
    report(state.progress(TRAINING, total))
    # The purge hides the rounds that a damaged checkpoint has undone.
    with SummaryWriter(str(folder / "tensorboard"), purge_step=state.round + 1) as board:
        try:
            for state in states:
                plot_round(board, state.history[-1])
                report(state.progress(TRAINING, total))
        except BudgetsSpent as stop:
            spent = ", ".join(stop.sites)
            return state, [
                f"Training stopped after round {state.round} of {total}: the privacy budget is spent at {spent}."
            ]
    return state, []
