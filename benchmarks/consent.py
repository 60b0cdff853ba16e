"""The drills of consent on provisioned kits, through `submit` and through the admin console. CI runs only the second.

python benchmarks/consent.py [submit] [console]
"""

import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import support  # noqa: F401 (sets the thread count before torch loads)
from drills.officers import drill_consent
from support.studies import make_exports, make_site

if __name__ == "__main__":
    for route in sys.argv[1:] or ("submit", "console"):
        with tempfile.TemporaryDirectory() as scratch:
            exports = make_exports(Path(scratch, "exports"))
            sites = {
                name: make_site(Path(scratch, "sites", name), export) for name, export in exports.items()
            }
            began = time.monotonic()
            print(*drill_consent(route, Path(scratch, "drill"), sites), sep="\n")
            print(f"Through {route}, every drill passed in {time.monotonic() - began:.0f} s.\n")
