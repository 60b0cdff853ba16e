"""Keeps a worker process from outliving the process that started it."""

import os
import threading
import time


def end_with_parent(parent: int) -> None:
    """From now on, exit when the process with this id is gone, even if it was killed outright."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
