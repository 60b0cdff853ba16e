"""Run every arm of a comparison over folds and seeds. Finished runs are kept, so it resumes and can be widened."""

import itertools
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fedward.config.presets import with_changes
from fedward.config.study import CENTRALISED, StudyConfig
from fedward.errors import InputError
from fedward.experiments.arms import Trial, choose_arms, own_arm, trials_of
from fedward.experiments.run import for_one_machine, own_folder, run_locally, run_prepared
from fedward.experiments.sites import prepare_sites
from fedward.flare.job import check_site_names
from fedward.protocol.messages import PlannedStudy, StudyPlan
from fedward.protocol.progress import Progress, ProgressCallback, StudyStopped, Tell
from fedward.report.comparison_report import TABLES, write_comparison
from fedward.storage.comparison_plan import PLAN, Plan, PlannedRun
from fedward.storage.files import read_json, require_unused, write_json
from fedward.storage.run_folder import REPORT, RESULTS, is_completed, read_results

RunTrial = Callable[[Trial, Path, ProgressCallback], None]


@dataclass(frozen=True)
class Grid:
    arms: Sequence[str] = ()
    folds: int = 3
    seeds: int = 1
    label_fractions: Sequence[float] = ()


def compare_here(
    study: StudyConfig,
    given: Mapping[str, Path],
    grid: Grid,
    out: Path,
    *,
    via: str,
    report: ProgressCallback,
    tell: Tell,
) -> None:
    """The sites are prepared once, so all arms share their caches and generators."""
    check_site_names(list(given))
    out, study = out.resolve(), for_one_machine(study)
    with own_folder(out, given):
        trials = _plan(study, sorted(given), grid, out, one_machine=True)
        folders = prepare_sites(given, study, out, report, tell)

        def run_trial(trial: Trial, folder: Path, report: ProgressCallback) -> None:
            centralised = (trial.centralised, out / "sites" / CENTRALISED) if trial.centralised else None
            locally = partial(run_locally, cache=out / "cache", centralised=centralised, send_home=False)
            transport = locally if via == "local" or centralised else via
            run_prepared(
                trial.study, {s: folders[s] for s in trial.sites}, folder, via=transport, report=report
            )

        _run_all(study, trials, run_trial, out, report)


def compare_remotely(
    study: StudyConfig,
    sites: Sequence[str],
    grid: Grid,
    out: Path,
    *,
    admin_kit: Path,
    wait: float,
    report: ProgressCallback,
) -> None:
    from fedward.flare.kit_settings import read_kit_settings
    from fedward.flare.submit import Submission

    sites = sites or read_kit_settings(admin_kit).sites
    if not sites:
        raise InputError(f"{admin_kit} lists no sites. Name each with --site NAME.")
    check_site_names(sites)

    confirmed: set[tuple[str, int]] = set()  # the sites, by fold, whose cohort the server has seen just now

    def run_trial(trial: Trial, folder: Path, report: ProgressCallback) -> None:
        done = read_results(folder) if is_completed(folder) else None
        members = {(site, trial.study.split.fold) for site in trial.sites}
        # The server hands a finished study over again, but not if a cohort has changed.
        if (
            not done
            or done["test"]["missed"]
            or done["study"]["name"] != trial.study.name
            or members - confirmed
        ):
            Submission(trial.study, admin_kit, folder, report, trial.sites, wait, plan=plan).run()
            confirmed.update(members)

    with own_folder(out, {}):
        trials = _plan(study, sorted(sites), grid, out, one_machine=False)
        runs = tuple(PlannedStudy(study=trial.study, sites=trial.sites) for trial in trials.values())
        plan = StudyPlan(name=study.name, runs=runs)
        # A run of all the sites goes first, so that every officer is asked at once.
        if first := next((cell for cell, trial in trials.items() if len(trial.sites) == len(sites)), None):
            run_trial(trials[first], out / first.folder, report)
            trials = _without(trials, read_results(out / first.folder).get("left_out", {}))
        _run_all(study, trials, run_trial, out, report)


def _without(trials: dict[PlannedRun, Trial], left_out: Collection[str]) -> dict[PlannedRun, Trial]:
    def kept(sites: Sequence[str]) -> tuple[str, ...]:
        return tuple(site for site in sites if site not in left_out)

    return {
        cell.model_copy(update={"scored": kept(cell.scored)}): replace(trial, sites=kept(trial.sites))
        for cell, trial in trials.items()
        if kept(cell.scored)
    }


def _plan(
    study: StudyConfig, sites: Sequence[str], grid: Grid, out: Path, *, one_machine: bool
) -> dict[PlannedRun, Trial]:
    if study.evaluation.model:
        raise InputError("A comparison trains its own models. Give a preset or a study file, not a model.")
    if study.start_from:
        raise InputError(
            "Every arm of a comparison must start afresh, or it would know the other sites' and folds' patients. "
            "Leave start_from out."
        )
    if study.split.test_after and grid.folds > 1:
        raise InputError("With split.test_after, every fold would test the same patients. Add --folds 1.")
    if (out / PLAN).exists():
        study.refuse(study.differences(Plan.model_validate(read_json(out / PLAN, format_version=1)).study))
    elif (out / RESULTS).exists():
        raise InputError(f"{out} holds a run's results, which would be replaced. Give another --out.")
    else:
        require_unused(out, (REPORT, TABLES), "Give another --out.")
    study.check_sites(sites)
    arms, trials = choose_arms(study, grid.arms, one_machine=one_machine), {}
    fractions: Sequence[float | None] = sorted(set(grid.label_fractions)) or [None]
    for labels, fold, seed in itertools.product(fractions, range(grid.folds), range(grid.seeds)):
        fold, seed = (study.split.fold + fold) % 3, study.seed + seed
        base = with_changes(
            study,
            [f"split.fold={fold}", f"seed={seed}", *[f"label_fraction={labels}"] * (labels is not None)],
        )
        place = f"fold{fold}-seed{seed}" + ("" if labels is None else f"-labels{labels:g}")
        for arm in arms:
            for trial in trials_of(arm, base, sites):
                folder = f"runs/{place}/{trial.name}"
                trials[
                    PlannedRun(
                        arm=arm, labels=labels, fold=fold, seed=seed, folder=folder, scored=trial.scored
                    )
                ] = trial
    return trials


def _run_all(
    study: StudyConfig,
    trials: dict[PlannedRun, Trial],
    run_trial: RunTrial,
    out: Path,
    report: ProgressCallback,
) -> None:
    cohorts: dict[tuple[str, int], str] = {}
    for done, (cell, trial) in enumerate(trials.items()):
        stage, folder = (
            f"Run {done + 1} of {len(trials)}: {cell.folder.removeprefix('runs/')}",
            out / cell.folder,
        )

        def report_run(progress: Progress, stage: str = stage) -> None:
            report(progress.model_copy(update={"stage": stage, "detail": progress.stage}))

        run_trial(trial, folder, report_run)
        if missed := read_results(folder)["test"]["missed"]:
            raise StudyStopped(
                "interrupted",
                f"The test of {cell.folder} is not whole:"
                + "".join(f"\n  {site} {why}" for site, why in missed.items())
                + "\nRun the same command again. If a site has withdrawn, name the others with --site.",
            )
        for site, part in read_results(folder)["sites"].items():
            if (
                site != CENTRALISED
                and cohorts.setdefault((site, cell.fold), part["cohort"]) != part["cohort"]
            ):
                study.refuse([f"the cohort at {site} differs between the runs, first in {cell.folder}"])
        for bulky in ("stages", "checkpoints"):
            shutil.rmtree(folder / bulky, ignore_errors=True)
    plan = Plan(study=study, own_arm=own_arm(study), cells=tuple(trials))
    write_json(out / PLAN, plan.model_dump(mode="json"))
    write_comparison(out)
