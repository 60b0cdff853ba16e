"""One study on one machine, by any of the three transports."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedward.config.presets import EDITION, PRESETS, load_study
from fedward.config.study import CENTRALISED, StudyConfig
from fedward.errors import InputError
from fedward.experiments.sites import prepare_sites
from fedward.flare.job import check_site_names
from fedward.protocol.progress import Progress, ProgressCallback, StudyStopped, Tell
from fedward.server.participants import read_enrolment
from fedward.site.lineage import open_in_lineage
from fedward.storage.files import read_json, write_json
from fedward.storage.run_folder import COMPARED, has_report, is_completed, read_results, require_own_outputs

RunStudy = Callable[[StudyConfig, Mapping[str, Path], Path, ProgressCallback], None]


def run(
    study: StudyConfig,
    given: Mapping[str, Path],
    out: Path,
    *,
    via: str,
    report: ProgressCallback,
    tell: Tell,
) -> None:
    check_site_names(list(given))
    study.check_sites(list(given))
    out, study = out.resolve(), for_one_machine(study)
    with own_folder(out, given):
        require_own_outputs(out)
        study = as_it_began(study, out, tell)
        # Before the sites are prepared, which would rewrite their cohort.csv for the changed study.
        read_enrolment(out, study, list(given))
        run_prepared(study, prepare_sites(given, study, out, report, tell), out, via=via, report=report)


def as_it_began(study: StudyConfig, out: Path, tell: Tell) -> StudyConfig:
    """The study in `out`, if an earlier release began it and only the presets have changed since. Otherwise `study`."""
    path = out / "study.json"
    stored = read_json(path, format_version=1) if path.is_file() else {}
    if "study" not in stored or stored.get("presets") == EDITION:
        return study
    earlier = StudyConfig.model_validate(stored["study"])
    changes = set(study.differences(earlier))
    if not changes or not any(changes <= set(load_study(name).differences(earlier)) for name in PRESETS):
        return study
    tell(
        "An earlier release began this study, so it keeps that release's recipe. For today's, give another --out."
    )
    return earlier.model_copy(update={"federation": study.federation})


def run_prepared(
    study: StudyConfig,
    folders: Mapping[str, Path],
    out: Path,
    *,
    via: str | RunStudy,
    report: ProgressCallback,
) -> None:
    centralised = [CENTRALISED] * (study.evaluation.model is None and not any(map(study.trains_at, folders)))
    earlier = read_enrolment(out, study, [*folders, *centralised])
    if earlier and is_completed(out) and not read_results(out)["test"]["missed"]:
        sites = {name: open_in_lineage(path, earlier.resumed(study), name) for name, path in folders.items()}
        earlier.refuse_other_cohorts({name: data.fingerprint for name, data in sites.items()})
        if has_report(out):
            return
    else:
        try:
            (TRANSPORTS[via] if isinstance(via, str) else via)(study, folders, out, report)
        except StudyStopped as stop:
            if "site.log" in str(stop):
                stop.add_note(f"The site folders are: {', '.join(map(str, folders.values()))}.")
            raise
    report(Progress(stage="Writing the report"))
    write_json(out / COMPARED, {"format_version": 1, "sites": sorted(folders)})
    if study.harmonised and len(folders) > 1:
        from fedward.harmonisation.separability import write_separability

        write_separability(folders, out)
    from fedward.report.run_report import write_report

    write_report(out)


@contextmanager
def own_folder(out: Path, given: Mapping[str, Path]) -> Iterator[None]:
    for folder in given.values():
        if out.resolve().is_relative_to(folder.resolve()):
            raise InputError(
                f"--out {out} lies inside {folder}, which is only read. Choose a folder outside it."
            )
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock = FileLock(out / ".run.lock").acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another fedward command is using {out}. Wait for it, or give another --out."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write in {out}: {error.strerror}. Give another --out.") from None
    with lock:
        yield


def for_one_machine(study: StudyConfig) -> StudyConfig:
    """Here no site is ever away for good, so a round waits for all of them unless the study says otherwise."""
    defaults = {"quorum": "all", "deadline": study.federation.generator_deadline}
    unset = {key: value for key, value in defaults.items() if key not in study.federation.model_fields_set}
    changes: dict[str, object] = {"federation": study.federation.model_copy(update=unset)}
    if study.synthetic.folder:
        changes["synthetic"] = study.synthetic.model_copy(
            update={"folder": str(Path(study.synthetic.folder).resolve())}
        )
    return study.model_copy(update=changes)


# Each imports its own, because torch and FLARE take seconds and hundreds of megabytes.
def run_locally(
    study: StudyConfig,
    folders: Mapping[str, Path],
    out: Path,
    report: ProgressCallback,
    *,
    cache: Path | None = None,
    centralised: tuple[Sequence[str], Path] | None = None,
    send_home: bool = True,
) -> None:
    """`centralised` names the sites whose images train as one, and a folder for that site."""
    from fedward.experiments.local import LocalFederation
    from fedward.report.run_report import write_report
    from fedward.server.workflow import run_study

    federation = LocalFederation(folders)
    if centralised:
        federation.centralise(*centralised, study.classes)
    run_study(study, federation, out, report, cache=cache, write_report=write_report if send_home else None)


def _in_simulator(
    study: StudyConfig, folders: Mapping[str, Path], out: Path, report: ProgressCallback
) -> None:
    from fedward.flare.simulator import run_in_simulator

    run_in_simulator(study, folders, out, report)


def _in_poc(study: StudyConfig, folders: Mapping[str, Path], out: Path, report: ProgressCallback) -> None:
    from fedward.flare.poc import run_in_poc

    run_in_poc(study, folders, out, report)


TRANSPORTS: dict[str, RunStudy] = {"simulator": _in_simulator, "poc": _in_poc, "local": run_locally}
