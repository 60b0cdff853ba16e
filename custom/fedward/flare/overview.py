"""What `fedward status` tells the consortium's lead: each hospital, each study under way, and certificates."""

import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from nvflare.fuel.flare_api import api_spec
from nvflare.fuel.flare_api.flare_api import Session
from pydantic import ValidationError

from fedward import __version__
from fedward.errors import FedwardError
from fedward.flare.admin import Admin, Unreachable
from fedward.flare.certificates import expiry
from fedward.flare.follow import job_status, jobs_by_site
from fedward.flare.kit_settings import read_kit_settings
from fedward.flare.wire import JobStatus, SiteReport
from fedward.protocol.faults import Fault

NEAR_EXPIRY = timedelta(days=30)


@dataclass(frozen=True)
class StudyView:
    """The newest job of a study."""

    name: str
    job_id: str
    flare_status: str
    status: JobStatus | None = None
    is_lost: bool = False  # FLARE calls it running, and it has no process


@dataclass(frozen=True)
class Overview:
    sites: tuple[str, ...]
    jobs: dict[str, set[str]]  # of each site that is connected
    reports: dict[str, SiteReport]
    studies: list[StudyView]
    expires: datetime  # the admin's certificate or the root, which no other outlasts


def survey(admin_kit: Path) -> Overview:
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Admin(admin_kit, log=Path(scratch, "log"))) as admin,
    ):
        try:
            jobs = admin.call(jobs_by_site)
            reports = _twice(admin, lambda session: _reports(session, sorted(jobs)))
            studies = _twice(admin, _studies)
        except Unreachable as error:
            lines = [f"Cannot log in to the server at {admin.address} ({error}). Check that it is running."]
            raise FedwardError("\n".join(lines + _expiring({"this kit": expiry(admin_kit)}))) from None
    sites = tuple(sorted({*read_kit_settings(admin_kit).sites, *jobs}))
    return Overview(sites, jobs, reports, studies, expiry(admin_kit))


def _twice[T](admin: Admin, command: Callable[[Session], T]) -> T:
    """FLARE never answers a question that it passed to a job or a site just as that ended."""
    with suppress(Unreachable):
        return admin.call(command)
    return admin.call(command)


def _reports(session: Session, sites: list[str]) -> dict[str, SiteReport]:
    """A site's reply is shown only if it is made of the fixed codes."""
    reports = {}
    for site, reply in (session.report_version("client", sites) if sites else {}).items():
        with suppress(ValidationError):
            if "fedward" in reply:
                reports[site] = SiteReport.model_validate(reply)
    return reports


def _studies(session: Session) -> list[StudyView]:
    """Those under way, or else the one that was submitted last."""
    newest: dict[str, StudyView] = {}
    jobs = sorted(session.list_jobs(), key=lambda job: job["submit_time"], reverse=True)
    for job in jobs:
        # A job that was refused as a repeat must not hide the one that runs.
        view = _view(session, job)
        if job["job_name"] not in newest or view.status:
            newest[job["job_name"]] = view
    views = list(newest.values())
    return [view for view in views if not view.flare_status.startswith("FINISHED")] or views[:1]


def _view(session: Session, job: dict[str, Any]) -> StudyView:
    status, is_lost = None, False
    if job["status"] == "RUNNING":
        try:
            status = job_status(session, job["job_id"], follow=False)
        except api_spec.JobNotRunning:
            is_lost = True
        except api_spec.AuthorizationError:  # another lead's job
            pass
    return StudyView(job["job_name"], job["job_id"], job["status"], status, is_lost)


def site_rows(overview: Overview) -> list[tuple[str, str, str, str]]:
    """Each site's name, whether it is connected, its release and its readiness."""
    rows = []
    for site in overview.sites:
        if report := overview.reports.get(site):
            faults, cautions = _faults(report), ", ".join(report.cautions)
            ready = f"no: {', '.join(faults)}" if faults else "yes"
            rows.append((site, "yes", report.fedward, ready + (f" (but {cautions})" if cautions else "")))
        else:
            rows.append((site, "yes" if site in overview.jobs else "no", "unknown", "unknown"))
    return rows


def _faults(report: SiteReport) -> tuple[Fault, ...]:
    return (*[Fault.VERSION] * (report.fedward != __version__), *report.faults)


def advice(overview: Overview) -> list[str]:
    lines = []
    for site in overview.sites:
        if report := overview.reports.get(site):
            lines += [f"{site} {fault.explanation}" for fault in (*_faults(report), *report.cautions)]
        elif site in overview.jobs:
            lines.append(
                f"{site} does not say how it is. Its kit may be from an earlier release: "
                "its administrator must stop it, run `fedward upgrade KIT`, and start it again."
            )
        else:
            lines.append(f"{site} is not connected. Ask the hospital to start its kit.")
    dates = {site: report.expires for site, report in overview.reports.items() if report.expires}
    return lines + _expiring({"this kit": overview.expires, **dates})


def _expiring(dates: dict[str, datetime]) -> list[str]:
    now, owners = datetime.now(UTC), dict[str, list[str]]()
    for owner, date in sorted(dates.items(), key=lambda item: item[1]):
        if date - now < NEAR_EXPIRY:
            when = f"{'expired' if date < now else 'expires'} on {date:%Y-%m-%d}"
            owners.setdefault(when, []).append(owner)
    return [
        f"A certificate of {', '.join(names)} {when}. Provision into a new folder, and replace startup/ in every kit."
        for when, names in owners.items()
    ]


def study_lines(view: StudyView, overview: Overview) -> list[str]:
    title, status = f"Study {view.name}, job {view.job_id}:", view.status
    if view.is_lost:
        return [f"{title} it has no process. If that lasts, submit the study again, and it resumes."]
    if status is None:
        if view.flare_status == "FINISHED:COMPLETED":
            return [f"{title} completed."]
        if view.flare_status.startswith("FINISHED"):
            return [
                f"{title} {view.flare_status}. status.json in its download says why.",
                "  If a hospital's restart ended it, a new job follows if it is back within an hour. Otherwise submit it again to resume.",
            ]
        return [f"{title} {view.flare_status}."]
    if status.outcome:
        return [f"{title} ending as {status.outcome}. {status.message}".strip()]
    progress = status.progress
    words = [f"{title} {progress.stage}"]
    if progress.total:
        words.append(f"round {min(progress.done + 1, progress.total)} of {progress.total}")
        left = status.seconds_left
        words.append("time left not known yet" if left is None else f"about {_duration(left)} left")
    lines = [", ".join(filter(None, [*words, progress.detail])) + "."]
    if progress.waiting_for:
        lines.append(
            f"  {'Yet to approve' if progress.needs_a_person else 'Waiting for'}: {', '.join(progress.waiting_for)}"
        )
    if status.declined:
        lines.append(f"  Declined or withdrawn: {', '.join(status.declined)}")
    if outside := [
        site for site in status.wanted if view.job_id not in overview.jobs.get(site, {view.job_id})
    ]:
        lines.append(
            f"  Connected, but not in this job: {', '.join(outside)}. A new job should replace it within a minute. "
            f"If none does, run `abort_job {view.job_id}` in the console and submit the study again."
        )
    return lines


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
