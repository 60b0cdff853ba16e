"""The names on which the controller, the executor and a follower agree.

A task or its result is one packed message as plain bytes, so FLARE never has to decode a tensor.
"""

from fedward.core.progress import Outcome, Progress
from fedward.core.settings import Settings
from fedward.core.study import StudyConfig

TASK = "fedward"
MESSAGE = "message"
DEADLINE = "deadline"
STATUS_COMMAND = "fedward_status"
STUDY_FILE = "study.yaml"
MODEL_FOLDER = "model"  # beside it, in an evaluation job
# In the server's job folder, which `download_job` fetches.
RESULT_FOLDER = "fedward"
STATUS_FILE = "status.json"


class JobStatus(Settings):
    progress: Progress = Progress(stage="Starting FLARE")
    study: StudyConfig | None = None
    outcome: Outcome | None = None
    message: str = ""
