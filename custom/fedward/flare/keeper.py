"""Does for a console job what `fedward submit` does for its own: replaces the job when a hospital has restarted.

FLARE's JobRunner starts a job at its sites once, in `_start_run`, and knows them by their tokens from then on. A
restarted client has a new token, so only a new job can take it in. The study resumes from its last round.
"""

import shutil
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import RunProcessKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.job_def import Job, JobMetaKey
from nvflare.private.fed.server.job_cmds import CLONED_META_KEYS

from fedward.flare import wire
from fedward.flare.wire import FRUITLESS_JOBS, GRACE_SECONDS, JobStatus
from fedward.protocol.progress import CHECKING

POLL_SECONDS = 2.0
# How long an interrupted study waits for its sites. It is `submit`'s default too.
PATIENCE_SECONDS = 3600.0
# A job whose follower has been silent for this long is the keeper's.
FOLLOWED_SECONDS = 30.0
SUBMITTER_KEYS = {
    JobMetaKey.SUBMITTER_NAME.value,
    JobMetaKey.SUBMITTER_ORG.value,
    JobMetaKey.SUBMITTER_ROLE.value,
}


@dataclass
class KeptJob:
    job: Job
    # From the jobs that it replaces.
    fruitless: int = 0
    rounds_done: int = 0
    tokens: set[str] = field(default_factory=set)  # of clients that have had their chance to start the study
    is_first: bool = True
    stopped_here: bool = False
    is_followed: bool = False  # when it ended
    ended_at: float | None = None


class JobKeeper(FLComponent):
    """FLARE builds it from the server kit's resources.json. It works in the main process alone."""

    def __init__(self) -> None:
        super().__init__()
        self._kept: dict[str, KeptJob] = {}
        self._heirs: dict[str, dict[str, Any]] = {}  # for jobs that have yet to start
        self._ended = threading.Event()

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.SYSTEM_START:
            self._engine = fl_ctx.get_engine()
            self._kit = Path(self._engine.get_workspace().get_root_dir()).absolute()
            shutil.rmtree(self._kit / wire.WATCH_FOLDER, ignore_errors=True)
            threading.Thread(target=self._watch, daemon=True).start()
        elif event_type == EventType.SYSTEM_END:
            self._ended.set()

    def _watch(self) -> None:
        while not self._ended.wait(POLL_SECONDS):
            try:
                self._look()
            except Exception:
                self.logger.exception("The keeper of console jobs met an error, and goes on.")

    def _look(self) -> None:
        running = dict(self._engine.job_runner.running_jobs)
        for job_id in running.keys() - self._kept.keys():
            self._kept[job_id] = KeptJob(running[job_id], **self._heirs.pop(job_id, {}))
        for job_id, kept in list(self._kept.items()):
            note = wire.watch_file(self._kit, job_id)
            status = JobStatus.model_validate_json(note.read_bytes()) if note.exists() else JobStatus()
            followed = note.with_suffix(wire.FOLLOWED)
            is_followed = followed.exists() and time.time() - followed.stat().st_mtime < FOLLOWED_SECONDS
            if job_id in self._engine.run_processes:
                if not (is_followed or status.outcome or kept.stopped_here):
                    self._make_way(kept, status)
                continue
            # Its process has ended. Until FLARE has closed the job too, a person may yet turn out to have aborted it.
            kept.is_followed |= is_followed and not kept.stopped_here
            if job_id not in running and (kept.is_followed or self._is_settled(kept, status)):
                del self._kept[job_id]
                note.unlink(missing_ok=True)
                followed.unlink(missing_ok=True)

    def _make_way(self, kept: KeptJob, status: JobStatus) -> None:
        job_id = kept.job.job_id
        kept.tokens |= self._engine.run_processes.get(job_id, {}).get(RunProcessKey.PARTICIPANTS, {}).keys()
        back = [
            it
            for it in self._engine.get_clients()
            if it.name in status.wanted and it.token not in kept.tokens
        ]
        if back and kept.fruitless < FRUITLESS_JOBS - 1:
            self.logger.info(
                f"{', '.join(it.name for it in back)} is back, so job {job_id} makes way for a new one."
            )
            kept.tokens |= {it.token for it in back}
            kept.stopped_here = True
            with self._engine.new_context() as fl_ctx:
                self._engine.job_runner.stop_run(job_id, fl_ctx)

    def _is_settled(self, kept: KeptJob, status: JobStatus) -> bool:
        """Whether a job whose process has ended needs nothing more, or has now been replaced."""
        kept.ended_at = kept.ended_at or time.monotonic()
        waited, study = time.monotonic() - kept.ended_at, status.study
        rounds_done = max(kept.rounds_done, status.progress.rounds_done)
        got_on = rounds_done > kept.rounds_done or (status.progress.needs_a_person and kept.stopped_here)
        fruitless = 0 if got_on else kept.fruitless + 1
        if (
            study is None
            or status.outcome in ("completed", "failed", "refused")
            or (kept.job.run_aborted and not kept.stopped_here)
            or (kept.is_first and status.outcome == "interrupted" and status.progress.stage == CHECKING)
            or fruitless >= FRUITLESS_JOBS
            or waited > PATIENCE_SECONDS
            or self._was_submitted_again(kept.job)
        ):
            return True
        present = {client.name for client in self._engine.get_clients()} & set(status.wanted)
        may_lack = rounds_done and waited > GRACE_SECONDS
        if len(present) < (
            study.federation.sites_needed(len(status.sites)) if may_lack else len(status.wanted)
        ):
            return False
        self._heirs[self._clone(kept.job)] = {
            "fruitless": fruitless,
            "rounds_done": rounds_done,
            "tokens": kept.tokens,
            "is_first": False,
        }
        return True

    def _was_submitted_again(self, job: Job) -> bool:
        name, submitted = JobMetaKey.JOB_NAME.value, JobMetaKey.SUBMIT_TIME.value
        with self._engine.new_context() as fl_ctx:
            others = self._engine.job_def_manager.get_all_jobs(fl_ctx)
        return any(
            it.meta.get(name) == job.meta[name] and it.meta[submitted] > job.meta[submitted] for it in others
        )

    def _clone(self, job: Job) -> str:
        """As the console's `clone_job` does, but still in the name of whoever submitted and signed it."""
        meta = {key: job.meta[key] for key in job.meta.keys() & (CLONED_META_KEYS | SUBMITTER_KEYS)}
        meta[JobMetaKey.CLONED_FROM.value] = job.job_id
        with self._engine.new_context() as fl_ctx:
            job_id = self._engine.job_def_manager.clone(job.job_id, meta, fl_ctx)[JobMetaKey.JOB_ID.value]
        self.logger.info(f"Job {job_id} resumes the study of job {job.job_id}.")
        return job_id
