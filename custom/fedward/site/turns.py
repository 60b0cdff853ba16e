"""How sites that share a machine share its cores and its card."""

import time
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from fedward.classifier.placement import site_device
from fedward.config.site_settings import load_site_config
from fedward.errors import InputError
from fedward.protocol.faults import SiteFault

# A card has a place for one site in each so many bytes of its memory.
PLACE_BYTES = 20_000_000_000


def place_count(folder: Path) -> int:
    """How many sites may work at once. On a CPU they take turns with all its cores, which suits sites of any size."""
    with suppress(InputError, OSError, SiteFault):  # the first request reports it
        if (device := site_device(load_site_config(folder).device)).type == "cuda":
            return max(1, torch.cuda.get_device_properties(device).total_memory // PLACE_BYTES)
    return 1


class Turn:
    def __init__(self, lock: Path, places: int) -> None:
        self._places = [FileLock(f"{lock}{index or ''}") for index in range(places)]

    def __enter__(self) -> None:
        for place in cycle(self._places):
            with suppress(Timeout):
                place.acquire(blocking=False)
                return
            time.sleep(0.01)

    def __exit__(self, *_: object) -> None:
        torch.cuda.empty_cache()  # the next site needs the card's memory too
        for place in self._places:
            place.release()

    def pause(self, seconds: float) -> None:
        """The others need not wait while this site waits for a person."""
        self.__exit__()
        time.sleep(seconds)
        self.__enter__()
