"""Watch one FLARE job until it ends, is lost, or has to make way for a site that has come back."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from nvflare.fuel.flare_api import api_spec
from nvflare.fuel.flare_api.flare_api import Session

from fedward.errors import FedwardError
from fedward.flare import wire
from fedward.flare.admin import Admin, Unreachable
from fedward.flare.wire import JobStatus
from fedward.protocol.progress import Progress, ProgressCallback

POLL_SECONDS = 0.5
# How long FLARE may call a job RUNNING without a process, before we abort it; and again, before we leave it.
STUCK_SECONDS = 8.0
REJOIN_POLL_SECONDS = 5.0


def job_status(session: Session, job_id: str, *, follow: bool = True) -> JobStatus | None:
    """None while the controller is starting or ending. Raises JobNotRunning when it has no process."""
    try:
        topic = wire.STATUS_COMMAND if follow else wire.LOOK_COMMAND
        return JobStatus.model_validate(session.do_app_command(job_id, topic, None))
    except api_spec.InternalError, api_spec.NoReply:
        return None


def jobs_by_site(session: Session) -> dict[str, set[str]]:
    """The sites that answer now. FLARE's own list of clients keeps a dead one until its heartbeats time out."""
    found: dict[str, set[str]] = {}
    if session.get_connected_client_list():
        for row in session.get_client_job_status() or []:
            if row["status"] not in ("no_reply", "error"):
                found.setdefault(row["client_name"], set()).add(row.get("job_id", ""))
    return found


@dataclass
class Follower:
    admin: Admin
    job_id: str
    sites: Sequence[str]
    report: ProgressCallback
    patience: float
    may_restart: bool = True
    status: JobStatus = field(default_factory=JobStatus)
    meta: dict[str, Any] = field(default_factory=dict)
    # Why we ended the job ourselves, if we did.
    ended_for: str = ""
    _alive_at: float = field(default_factory=time.monotonic)
    _rejoin_at: float = field(default_factory=time.monotonic)
    _idle: set[str] = field(default_factory=set)

    @property
    def finished(self) -> bool:
        """FLARE's word, without which it allows no download."""
        return str(self.meta.get("status")).startswith("FINISHED")

    def follow(self) -> None:
        heard_at = time.monotonic()
        while True:
            try:
                if self._poll():
                    return
                heard_at = time.monotonic()
            except api_spec.JobNotFound:
                self.ended_for = "the server no longer knows the job"
                return
            except Unreachable as error:
                self.report(Progress(stage="Waiting for the server"))
                if time.monotonic() - heard_at > self.patience:
                    raise FedwardError(
                        f"The server at {self.admin.address} has not answered for {self.patience:g} s ({error}). "
                        "When it is back, run the same command to go on."
                    ) from None
            time.sleep(POLL_SECONDS)

    def _poll(self) -> bool:
        self.meta = self.admin.call(lambda session: session.get_job_meta(self.job_id))
        if self.finished:
            return True
        if self.meta["status"] != "RUNNING":
            self.report(Progress(stage="Waiting for FLARE to start the job"))
            self._alive_at = self._rejoin_at = time.monotonic()
            return False
        try:
            self.status = self.admin.call(lambda session: job_status(session, self.job_id)) or self.status
        except api_spec.JobNotRunning:
            return self._is_lost()
        self._alive_at = time.monotonic()
        self.report(self.status.progress)
        if self.may_restart and not self.status.outcome and not self.ended_for:
            self._let_sites_rejoin()
        return False

    def _is_lost(self) -> bool:
        """FLARE waits 15 minutes for a vanished site, which an abort cuts short, and for ever after a restart."""
        if time.monotonic() - self._alive_at < STUCK_SECONDS:
            return False
        if self.ended_for:
            return True
        self._abort("FLARE lost the job")
        return False

    def _let_sites_rejoin(self) -> None:
        """FLARE never starts a running job at a restarted site, so only a new job can bring that site back."""
        if time.monotonic() - self._rejoin_at < REJOIN_POLL_SECONDS:
            return
        jobs = self.admin.call(jobs_by_site)
        idle = {site for site in self.sites if site in jobs and self.job_id not in jobs[site]}
        idle -= {*self.deploy_errors(), *self.status.declined}
        if back := sorted(idle & self._idle):
            self._abort(f"{', '.join(back)} is back")
        self._idle, self._rejoin_at = idle, time.monotonic()

    def deploy_errors(self) -> dict[str, str]:
        details = (str(line).partition(": ") for line in self.meta.get("job_deploy_detail") or [])
        return {site: said for site, _, said in details if said and said != "OK"}

    def _abort(self, reason: str) -> None:
        self.ended_for, self._alive_at = reason, time.monotonic()
        with suppress(Unreachable, api_spec.JobNotRunning):
            self.admin.call(lambda session: session.abort_job(self.job_id))
