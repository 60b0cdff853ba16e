"""site.log, which holds whole errors. They may name a patient, so it stays in the site folder and FLARE never reads it."""

import traceback
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from fedward.protocol.faults import SiteFault


def log_error(site_dir: Path, error: Exception) -> None:
    with suppress(OSError), (site_dir / "site.log").open("a", errors="backslashreplace") as log:
        print(datetime.now(UTC).isoformat(timespec="seconds"), file=log)
        if isinstance(error, SiteFault) and not error.__cause__:
            print(f"This site {error.fault.explanation}", file=log)
        else:
            traceback.print_exception(error, file=log)
