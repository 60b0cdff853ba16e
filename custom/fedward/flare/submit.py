"""Carry a study to its end on a running federation, through as many FLARE jobs as that takes."""

import itertools
import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from nvflare.fuel.flare_api import api_spec
from nvflare.fuel.flare_api.flare_api import Session

from fedward.config.study import StudyConfig
from fedward.errors import Damaged, FedwardError
from fedward.flare import wire
from fedward.flare.admin import Admin, Unreachable
from fedward.flare.follow import Follower, job_status, jobs_by_site
from fedward.flare.job import build_job
from fedward.flare.kit_settings import read_kit_settings
from fedward.flare.wire import FRUITLESS_JOBS, GRACE_SECONDS, JobStatus
from fedward.protocol.messages import StudyPlan
from fedward.protocol.progress import CHECKING, Progress, ProgressCallback, StudyStopped
from fedward.storage.files import atomic_path
from fedward.storage.run_folder import read_results, require_own_outputs


@dataclass
class Submission:
    study: StudyConfig
    admin_kit: Path
    out: Path
    report: ProgressCallback
    sites: Sequence[str] = ()
    patience: float = 600.0  # seconds to wait for a server or a quorum that has gone away
    ship_code: bool = False
    plan: StudyPlan | None = None  # the comparison that the study is a run of

    def run(self) -> None:
        """Leave the results in `out`, or raise the study's own error."""
        require_own_outputs(self.out)
        with suppress(Damaged):  # the download replaces it
            earlier = read_results(self.out)
            if earlier["rounds_completed"]:
                self.study.refuse(self.study.differences(StudyConfig.model_validate(earlier["study"])))
        with closing(Admin(self.admin_kit, log=self.out / "flare.log")) as admin:
            self.sites = self.sites or read_kit_settings(self.admin_kit).sites
            self._carry(admin)

    def _carry(self, admin: Admin) -> None:
        # The first job starts without much waiting, to name every problem while the user is still watching.
        job_id = self._start(admin, needed=1, patience=min(2 * GRACE_SECONDS, self.patience))
        fruitless, rounds_done = 0, 0
        for attempt in itertools.count():
            job = Follower(admin, job_id, self.sites, self.report, self.patience, may_restart=fruitless < 2)
            job.follow()
            stop, reached = self._conclude(admin, job), job.status.progress
            if stop is None:
                return
            # Officers may take days, in which hospitals restart any number of times.
            got_on = reached.rounds_done > rounds_done or (reached.needs_a_person and bool(job.ended_for))
            fruitless, rounds_done = 0 if got_on else fruitless + 1, max(rounds_done, reached.rounds_done)
            first_check_failed = (
                not attempt and job.status.outcome == "interrupted" and reached.stage == CHECKING
            )
            if stop.outcome != "interrupted" or first_check_failed or fruitless >= FRUITLESS_JOBS:
                raise stop
            self.report(Progress(stage="Submitting again", detail=" ".join(str(stop).split())))
            needed = self.study.federation.sites_needed(len(self.sites))
            if job.status.outcome == "completed":
                needed = 1
            elif not rounds_done:
                needed = len(self.sites)
            job_id = self._start(admin, needed=needed, patience=self.patience)

    def _start(self, admin: Admin, *, needed: int, patience: float) -> str:
        """The id of the job that runs this study: one that is already running, or a new one."""
        began, grace = time.monotonic(), min(GRACE_SECONDS, patience)
        while True:
            waited = time.monotonic() - began
            try:
                if job_id := admin.call(self._running_job):
                    return job_id
                present = sorted(admin.call(jobs_by_site))
                missing = [site for site in self.sites if site not in present]
                if present and (not missing or (waited > grace and len(self.sites) - len(missing) >= needed)):
                    self.sites = self.sites or present
                    return admin.call(self._submit)
                self.report(Progress(stage="Waiting for sites", detail=", ".join(missing)))
                problem = (
                    f"Too few sites are connected. Start the kit of: {', '.join(missing) or 'each site'}."
                )
            except Unreachable as error:
                self.report(Progress(stage="Waiting for the server"))
                problem = (
                    f"Cannot log in to the server at {admin.address} ({error}). Check that it is running."
                )
            if waited > patience:
                raise FedwardError(f"{problem} Then run the same command to go on.")
            time.sleep(1)

    def _running_job(self, session: Session) -> str | None:
        for job in session.list_jobs(name_prefix=self.study.name):
            if job["job_name"] == self.study.name and job["status"] == "RUNNING":
                with suppress(api_spec.JobNotRunning):
                    status = job_status(session, job["job_id"])
                    if status and status.study and not status.outcome:
                        self.study.refuse(self.study.differences(status.study))
                        return job["job_id"]
        return None

    def _submit(self, session: Session) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            job = Path(scratch) / self.study.name
            build_job(self.study, job, sites=self.sites, ship_code=self.ship_code, plan=self.plan)
            return session.submit_job(str(job))

    def _conclude(self, admin: Admin, job: Follower) -> StudyStopped | None:
        """Download what there is, and say why the study is not complete, if it is not."""
        downloaded = False
        if job.finished:
            with suppress(Unreachable, api_spec.JobNotDone, api_spec.JobNotFound):
                job.status, downloaded = self._download(admin, job.job_id) or job.status, True
        status = job.status
        if status.outcome == "completed":
            # The server keeps a finished study, and hands it over at once to a job that asks again.
            return None if downloaded else StudyStopped("interrupted", "FLARE did not hand over the results.")
        refusals = "".join(
            f"\n  {site} refused the job: {said}" for site, said in job.deploy_errors().items()
        )
        if job.meta.get("status") == "FINISHED:ABORTED" and not job.ended_for:
            return StudyStopped("aborted", "The job was aborted. Run the same command to resume the study.")
        if status.outcome not in (None, "aborted"):
            return StudyStopped(status.outcome, status.message + refusals)
        if job.meta.get("status") == "FINISHED:FAILED_TO_RUN" and refusals:
            return StudyStopped("failed", f"FLARE could not start the job.{refusals}")
        cause = (
            job.ended_for
            or f"FLARE ended job {job.job_id} as {job.meta['status']}; the server's log says why"
        )
        return StudyStopped("interrupted", f"The study was interrupted: {cause}.{refusals}")

    def _download(self, admin: Admin, job_id: str) -> JobStatus | None:
        with tempfile.TemporaryDirectory(dir=self.out, prefix=".download-") as scratch:
            delivery = admin.download(job_id, Path(scratch)) / "workspace" / wire.RESULT_FOLDER
            status_file = delivery / wire.STATUS_FILE
            files = [path for path in delivery.rglob("*") if path.is_file() and path != status_file]
            # results.json goes last, so that it never speaks of a model that is not there.
            for path in sorted(files, key=lambda path: path.name == "results.json"):
                with atomic_path(self.out / path.relative_to(delivery)) as target:
                    shutil.move(path, target)
            return JobStatus.model_validate_json(status_file.read_bytes()) if status_file.exists() else None
