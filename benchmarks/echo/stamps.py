"""Notes when a site begins a round."""

import os
import time
from pathlib import Path


def stamp(site):
    with (Path(os.environ["DRILL_FOLDER"]) / f"{site}.stamps").open("a") as file:
        print(time.time(), file=file)
