"""The names on which the controller, the executor and a follower agree.

A task or its result is one packed message as plain bytes, so FLARE never has to decode a tensor.
"""

from fedward.config.settings import Settings
from fedward.config.study import StudyConfig
from fedward.protocol.progress import Outcome, Progress

TASK = "fedward"
MESSAGE = "message"
DEADLINE = "deadline"
# The weights that a site validates are usually those that it trains next, so they travel once. A task with KEEP
# names its arrays by that number, and the next task may give the number as REUSE in place of arrays.
KEEP, REUSE = "keep", "reuse"
STATUS_COMMAND = "fedward_status"
STUDY_FILE = "study.yaml"
MODEL_FOLDER = "model"  # beside it, in an evaluation job
# In the server's job folder, which `download_job` fetches.
RESULT_FOLDER = "fedward"
STATUS_FILE = "status.json"
# Variables in a site's environment. The guard sets the first, and `fedward run` and `fedward poc up` the second,
# which says that whoever runs the study holds the site's data too.
GUARDED, ONE_MACHINE = "FEDWARD_GUARDED", "FEDWARD_ONE_MACHINE"


class JobStatus(Settings):
    progress: Progress = Progress(stage="Starting FLARE")
    study: StudyConfig | None = None
    outcome: Outcome | None = None
    message: str = ""
