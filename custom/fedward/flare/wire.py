"""The names on which the controller, the executor and a follower agree.

A task or its result is one packed message as plain bytes, so FLARE never has to decode a tensor.
"""

from datetime import datetime
from pathlib import Path

from pydantic import Field

from fedward import __version__
from fedward.config.settings import Settings
from fedward.config.study import StudyConfig
from fedward.protocol.faults import Fault
from fedward.protocol.messages import RELEASE
from fedward.protocol.progress import Outcome, Progress

TASK = "fedward"
MESSAGE = "message"
DEADLINE = "deadline"
# The weights that a site validates are usually those that it trains next, so they travel once. A task with KEEP
# names its arrays by that number, and the next task may give the number as REUSE in place of arrays.
KEEP, REUSE = "keep", "reuse"
# Whoever sends the first is taken to look after the job. The second only looks.
STATUS_COMMAND, LOOK_COMMAND = "fedward_status", "fedward_look"
STUDY_FILE = "study.yaml"
PLAN_FILE = "plan.json"  # beside it, in a run of a comparison
MODEL_FOLDER = "model"  # beside it, in a job that tests or continues a model
# In the server's job folder, which `download_job` fetches.
RESULT_FOLDER = "fedward"
STATUS_FILE = "status.json"
# Variables in a site's environment. The guard sets the first, and `fedward run` and `fedward poc up` the second,
# which says that whoever runs the study holds the site's data too.
GUARDED, ONE_MACHINE = "FEDWARD_GUARDED", "FEDWARD_ONE_MACHINE"
# In the server's kit: each job's status for the keeper, and beside it a file that is touched while the job is followed.
WATCH_FOLDER, FOLLOWED = "job-store/watch", ".followed"
# Jobs in a row that may end without finishing a round.
FRUITLESS_JOBS = 4
# How long the other sites wait for one that is missing, when they could go on without it.
GRACE_SECONDS = 20.0


def watch_file(kit: Path, job_id: str) -> Path:
    return kit / WATCH_FOLDER / f"{job_id}.json"


class JobStatus(Settings):
    progress: Progress = Progress(stage="Starting FLARE")
    study: StudyConfig | None = None
    outcome: Outcome | None = None
    message: str = ""
    sites: tuple[str, ...] = ()
    declined: tuple[str, ...] = ()
    seconds_left: float | None = None  # in a stage that has rounds

    @property
    def wanted(self) -> list[str]:
        return [site for site in self.sites if site not in self.declined]


class SiteReport(Settings):
    """All that a hospital says outside a job."""

    version: str = Field(pattern=RELEASE)  # under FLARE's own key
    fedward: str = Field(__version__, pattern=RELEASE)
    faults: tuple[Fault, ...] = ()
    cautions: tuple[Fault, ...] = ()
    expires: datetime | None = None
