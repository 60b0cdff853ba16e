"""One study on one machine, by any of the three transports."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedward.core.errors import InputError
from fedward.core.progress import Report, StudyStopped
from fedward.core.study import StudyConfig
from fedward.data.dataset import open_site_data
from fedward.flare.job import check_site_names
from fedward.server.results import is_completed, read_results
from fedward.server.roster import Member, read_enrolment
from fedward.study.sites import prepare_sites


def run(
    study: StudyConfig,
    given: Mapping[str, Path],
    out: Path,
    *,
    via: str,
    report: Report,
    warn: Callable[[str], None],
) -> None:
    check_site_names(list(given))
    out, study = out.resolve(), _for_one_machine(study)
    with own_folder(out, given):
        # Before the sites are prepared, which would rewrite their cohort.csv for the changed study.
        earlier = read_enrolment(out, study, list(given))
        folders = prepare_sites(given, study, out, report, warn)
        if earlier and is_completed(out) and not read_results(out)["test"]["missed"]:
            earlier.refuse_other_cohorts({name: _member(folder, study) for name, folder in folders.items()})
            return
        try:
            TRANSPORTS[via](study, folders, out, report)
        except StudyStopped as stop:
            if "site.log" in str(stop):
                stop.add_note(f"The site folders are: {', '.join(map(str, folders.values()))}.")
            raise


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


def _for_one_machine(study: StudyConfig) -> StudyConfig:
    """Here no site is ever away for good, so a round waits for all of them unless the study says otherwise."""
    defaults = {"quorum": "all", "deadline": study.federation.generator_deadline}
    unset = {key: value for key, value in defaults.items() if key not in study.federation.model_fields_set}
    changes: dict[str, object] = {"federation": study.federation.model_copy(update=unset)}
    if study.synthetic.folder:
        changes["synthetic"] = study.synthetic.model_copy(
            update={"folder": str(Path(study.synthetic.folder).resolve())}
        )
    return study.model_copy(update=changes)


def _member(folder: Path, study: StudyConfig) -> Member:
    data = open_site_data(folder, classes=study.classes, split=study.split)
    return Member(cohort=data.fingerprint, image_count=sum(data.counts("train")))


# Each imports its own, because torch and FLARE take seconds and hundreds of megabytes.
def _locally(study: StudyConfig, folders: Mapping[str, Path], out: Path, report: Report) -> None:
    from fedward.server.workflow import run_study
    from fedward.study.local import LocalFederation

    run_study(study, LocalFederation(folders), out, report)


def _in_simulator(study: StudyConfig, folders: Mapping[str, Path], out: Path, report: Report) -> None:
    from fedward.flare.simulator import run_in_simulator

    run_in_simulator(study, folders, out, report)


def _in_poc(study: StudyConfig, folders: Mapping[str, Path], out: Path, report: Report) -> None:
    from fedward.flare.poc import run_in_poc

    run_in_poc(study, folders, out, report)


TRANSPORTS = {"simulator": _in_simulator, "poc": _in_poc, "local": _locally}
