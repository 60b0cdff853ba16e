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
from fedward.errors import InputError
from fedward.flare import wire
from fedward.flare.federation import FlareFederation
from fedward.flare.kit_settings import read_kit_settings
from fedward.flare.wire import JobStatus
from fedward.protocol.progress import Outcome, Progress, StudyStopped
from fedward.runtime import keep_freed_memory
from fedward.storage.files import write_text
from fedward.storage.run_folder import REPORT, RESAMPLES, RESULTS, SAMPLES

# What a download holds. Checkpoints and the pool stay at the server.
DELIVERED = ("model", "tensorboard", REPORT, SAMPLES, RESAMPLES, RESULTS)
FAREWELL_SECONDS = 3.0


class StudyController(Controller):
    def __init__(self, sites: list[str] | None = None) -> None:
        super().__init__()
        self._sites = sites
        self._status = JobStatus()
        self._federation: FlareFederation | None = None
        self._started: set[str] = set()
        self._followed = False
        self._outcome_read = threading.Event()

    def start_controller(self, fl_ctx: FLContext) -> None:
        workspace = fl_ctx.get_engine().get_workspace()
        self._kit = Path(workspace.get_root_dir()).absolute()
        self._study_file = Path(workspace.get_app_dir(fl_ctx.get_job_id())) / "config" / wire.STUDY_FILE
        self._delivery = Path(workspace.get_run_dir(fl_ctx.get_job_id())) / wire.RESULT_FOLDER
        fl_ctx.get_engine().register_app_command(wire.STATUS_COMMAND, self._answer_follower)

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
        if study.evaluation.model:
            evaluation = study.evaluation.model_copy(
                update={"model_folder": self._study_file.with_name(wire.MODEL_FOLDER)}
            )
            study = study.model_copy(update={"evaluation": evaluation})
        # Slow, and FLARE allows a controller little time to start.
        from fedward.server.workflow import run_study

        # Not `lasting_imports`, which would keep for ever the garbage that the sites' polling makes meanwhile.
        gc.collect()
        gc.freeze()
        keep_freed_memory()
        folder = self._kit / (settings.study_folder or settings.studies / study.name)
        self._federation = FlareFederation(self, fl_ctx, abort_signal, self._sites or settings.sites)
        try:
            run_study(study, self._federation, folder, self._report)
        except StudyStopped as stop:
            if stop.outcome != "refused" and not settings.study_folder:
                with suppress(OSError):
                    self._deliver(folder)
            raise
        if not settings.study_folder:
            from fedward.report.run_report import write_report

            write_report(folder)
            self._deliver(folder)

    def _deliver(self, folder: Path) -> None:
        self._delivery.mkdir(exist_ok=True)
        for name in DELIVERED:
            if (folder / name).is_dir():
                shutil.copytree(folder / name, self._delivery / name)
            elif (folder / name).exists():
                shutil.copy(folder / name, self._delivery / name)

    def _report(self, progress: Progress) -> None:
        self.logger.info(
            f"{progress.stage} {progress.done or ''} {progress.detail} {' '.join(progress.waiting_for)}".strip()
        )
        self._publish(progress=progress)

    def _end(self, outcome: Outcome, message: str) -> None:
        self._publish(outcome=outcome, message=message)
        if self._followed:  # on a full disk, this is the only way that the cause gets out
            self._outcome_read.wait(FAREWELL_SECONDS)
            time.sleep(0.2)

    def _publish(self, **changes: Any) -> None:
        self._status = self._status.model_copy(update=changes)
        with suppress(OSError):
            write_text(self._delivery / wire.STATUS_FILE, self._status.model_dump_json(indent=2))

    def _answer_follower(self, topic: str, data: Any, fl_ctx: FLContext) -> dict[str, Any]:
        status, self._followed = self._status, True
        if status.outcome:
            self._outcome_read.set()
        elif self._federation and (waiting := self._federation.waiting_for):
            progress = status.progress.model_copy(update={"waiting_for": tuple(waiting)})
            status = status.model_copy(update={"progress": progress})
        return status.model_dump(mode="json")

    def process_result_of_unknown_task(
        self, client: Client, task_name: str, client_task_id: str, result: Shareable, fl_ctx: FLContext
    ) -> None:
        self.log_info(fl_ctx, f"Dropped a reply that {client.name} sent after the deadline.")

    def stop_controller(self, fl_ctx: FLContext) -> None:
        self._federation = None
