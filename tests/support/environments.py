import re
import sysconfig
import venv
from pathlib import Path

from fedward.flare.processes import flare_environment

ROOT = Path(__file__).parent.parent.parent


def environment_without_fedward(folder):
    """The variables for a new virtual environment that borrows our dependencies, but not fedward itself."""
    venv.create(folder, symlinks=True)
    borrowed = folder / "borrowed"
    borrowed.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "fedward" not in entry.name:
            (borrowed / entry.name).symlink_to(entry)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(str(borrowed))
    return {"PATH": f"{folder / 'bin'}:{flare_environment()['PATH']}", "PYTHONPATH": ""}


def shell_blocks(page):
    return re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
