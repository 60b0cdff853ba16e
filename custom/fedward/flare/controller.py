"""The controller at the server. It runs the study's workflow, and tells followers how that goes."""

import gc
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from nvflare.apis.client import Client
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fedward.config.presets import load_study
from fedward.config.settings import validate
from fedward.errors import InputError
from fedward.flare import wire
from fedward.flare.federation import FlareFederation, keep_payloads_out_of_logs
from fedward.flare.kit_settings import read_kit_settings
from fedward.flare.wire import JobStatus
from fedward.protocol.faults import Fault
from fedward.protocol.messages import Answer, Reply, StudyPlan, failure
from fedward.protocol.progress import Outcome, Progress, StudyStopped
from fedward.runtime import keep_freed_memory
from fedward.storage.files import read_json, write_text
from fedward.storage.run_folder import PHANTOMS, REPORT, REPORT_FILES, RESAMPLES, RESULTS, SAMPLES

# What a download holds. Checkpoints and the pool stay at the server.
DELIVERED = ("model", "tensorboard", REPORT, REPORT_FILES, SAMPLES, PHANTOMS, RESAMPLES, RESULTS)
FAREWELL_SECONDS = 3.0


def _write_report(folder: Path) -> None:
    from fedward.report.run_report import write_report  # slow to import, and large

    write_report(folder)


class StudyController(Controller):
    def __init__(self, sites: list[str] | None = None) -> None:
        super().__init__()
        self._sites = sites
        self._status = JobStatus()
        self._federation: FlareFederation | None = None
        self._started: set[str] = set()
        self._followed = False
        self._outcome_read = threading.Event()
        self._publishing = threading.RLock()  # replies arrive in FLARE's threads
        # When the stage's first report came and how many rounds were done then, and when the last came.
        self._pace, self._reported_at = (0.0, 0), 0.0

    def start_controller(self, fl_ctx: FLContext) -> None:
        workspace = fl_ctx.get_engine().get_workspace()
        self._kit = Path(workspace.get_root_dir()).absolute()
        self._study_file = Path(workspace.get_app_dir(fl_ctx.get_job_id())) / "config" / wire.STUDY_FILE
        self._delivery = Path(workspace.get_run_dir(fl_ctx.get_job_id())) / wire.RESULT_FOLDER
        self._note = wire.watch_file(self._kit, fl_ctx.get_job_id())
        fl_ctx.get_engine().register_app_command(wire.STATUS_COMMAND, self._answer_follower)
        fl_ctx.get_engine().register_app_command(wire.LOOK_COMMAND, self._show_status)

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        try:
            self._run(abort_signal, fl_ctx)
            self._end("completed", "")
        except StudyStopped as stop:
            self._end(*self._explain(stop, fl_ctx))
        except InputError as error:
            self._end("refused", str(error))
        except Exception as error:
            self.log_exception(fl_ctx, "The study met an unexpected error.")
            self._end(
                "failed", f"The server met an unexpected error, which its job log shows in full: {error!r}"
            )
        if self._status.outcome not in ("completed", "aborted"):
            self.system_panic(self._status.message, fl_ctx)

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.BEFORE_PROCESS_TASK_REQUEST:
            self._started.add(fl_ctx.get_peer_context().get_identity_name())

    def _explain(self, stop: StudyStopped, fl_ctx: FLContext) -> tuple[Outcome, str]:
        """FLARE ends the job when a site cannot load the executor, and does not say which site that was."""
        silent = sorted({client.name for client in fl_ctx.get_engine().get_clients()} - self._started)
        if stop.outcome != "aborted" or not silent:
            return stop.outcome, str(stop)
        return "interrupted", (
            f"FLARE ended the job before it had started at {', '.join(silent)}. Check that fedward is installed "
            "there, in the Python that runs the kit, and that the kit came from `fedward provision`."
        )

    def _run(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        settings, study = read_kit_settings(self._kit), load_study(str(self._study_file))
        self._publish(study=study)
        if settings.format_version == 1:
            raise StudyStopped(
                "failed",
                "The server's kit is from an earlier release. Its owner must stop it, run `fedward upgrade KIT`, "
                "and start it again.",
            )
        # A job brings the model that it tests or continues.
        model = {"model_folder": self._study_file.with_name(wire.MODEL_FOLDER)}
        study = study.model_copy(update={"evaluation": study.evaluation.model_copy(update=model)})
        # Slow, and FLARE allows a controller little time to start.
        from fedward.server.workflow import run_study

        # Not `lasting_imports`, which would keep for ever the garbage that the sites' polling makes meanwhile.
        gc.collect()
        gc.freeze()
        keep_freed_memory()
        keep_payloads_out_of_logs()
        folder = self._kit / (settings.study_folder or settings.studies / study.name)
        self._federation = FlareFederation(
            self, fl_ctx, abort_signal, self._sites or settings.sites, self._note_reply
        )
        self._publish(sites=self._federation.sites)
        try:
            run_study(
                study, self._federation, folder, self._report, plan=self._plan(), write_report=_write_report
            )
        except StudyStopped as stop:
            if stop.outcome != "refused" and not settings.study_folder:
                with suppress(OSError):
                    self._deliver(folder)
            raise
        if not settings.study_folder:
            self._deliver(folder)

    def _plan(self) -> StudyPlan | None:
        path = self._study_file.with_name(wire.PLAN_FILE)
        return (
            validate(StudyPlan, read_json(path, format_version=1), source=path.name)
            if path.exists()
            else None
        )

    def _deliver(self, folder: Path) -> None:
        self._delivery.mkdir(exist_ok=True)
        for name in DELIVERED:
            if (folder / name).is_dir():
                shutil.copytree(folder / name, self._delivery / name)
            elif (folder / name).exists():
                shutil.copy(folder / name, self._delivery / name)

    def _report(self, progress: Progress) -> None:
        if progress == self._status.progress:
            return
        self.logger.info(
            f"{progress.stage} {progress.done or ''} {progress.detail} {' '.join(progress.waiting_for)}".strip()
        )
        now, left = time.monotonic(), None
        if progress.stage != self._status.progress.stage:
            self._pace = now, progress.done
        if progress.total and (rounds := progress.done - self._pace[1]) > 0:
            left = (now - self._pace[0]) / rounds * (progress.total - progress.done)
        self._reported_at = now
        self._publish(progress=progress, seconds_left=left)

    def _note_reply(self, site: str, reply: Reply) -> None:
        with self._publishing:
            progress, declined = self._status.progress, set(self._status.declined)
            if reply == failure(Fault.DECLINED) or isinstance(reply, Answer):
                now = declined - {site} if isinstance(reply, Answer) else declined | {site}
                if now != declined:
                    self._publish(declined=tuple(sorted(now)))
            undecided = reply in (failure(Fault.AWAITS_CONSENT), failure(Fault.AWAITS_APPROVAL))
            if progress.needs_a_person and not undecided:
                rest = tuple(name for name in progress.waiting_for if name != site)
                self._report(progress.model_copy(update={"waiting_for": rest}))

    def _end(self, outcome: Outcome, message: str) -> None:
        self._publish(outcome=outcome, message=message)
        if self._followed:  # on a full disk, this is the only way that the cause gets out
            self._outcome_read.wait(FAREWELL_SECONDS)
            time.sleep(0.2)

    def _publish(self, **changes: Any) -> None:
        with self._publishing:
            self._status = self._status.model_copy(update=changes)
            for path in (self._delivery / wire.STATUS_FILE, self._note):
                with suppress(OSError):
                    write_text(path, self._status.model_dump_json(indent=2))

    def _answer_follower(self, topic: str, data: Any, fl_ctx: FLContext) -> dict[str, Any]:
        self._followed = True
        with suppress(OSError):
            self._note.parent.mkdir(parents=True, exist_ok=True)
            self._note.with_suffix(wire.FOLLOWED).touch()
        status = self._show_status(topic, data, fl_ctx)
        if status["outcome"]:
            self._outcome_read.set()
        return status

    def _show_status(self, topic: str, data: Any, fl_ctx: FLContext) -> dict[str, Any]:
        status, federation = self._status, self._federation
        if federation and not status.outcome and not status.progress.needs_a_person:
            progress = status.progress.model_copy(update={"waiting_for": tuple(federation.waiting_for)})
            if left := status.seconds_left:  # a round that overruns takes nothing from those after it
                one_round = left / ((progress.total or 0) - progress.done)
                left -= min(time.monotonic() - self._reported_at, one_round)
            status = status.model_copy(update={"progress": progress, "seconds_left": left})
        return status.model_dump(mode="json")

    def process_result_of_unknown_task(
        self, client: Client, task_name: str, client_task_id: str, result: Shareable, fl_ctx: FLContext
    ) -> None:
        self.log_info(fl_ctx, f"Dropped a reply that {client.name} sent after the deadline.")

    def stop_controller(self, fl_ctx: FLContext) -> None:
        self._federation = None
