"""Lists every file of an export, and sorts images from tables and the rest."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fedward.errors import InputError
from fedward.intake.images.reader import looks_like_image
from fedward.paths import is_there

MAX_FILES = 500_000
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".dcm", ".dicom")
# In the exports that `fedward divide` makes.
SIMULATED_MARK = "SIMULATED.txt"
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm")
_OUTLINE_SUFFIXES = (".json", ".txt", ".nii", ".nii.gz")
SYSTEM_FILE, ARCHIVE, OLD_TABLE = (
    "a hidden or system file",
    "an archive",
    "a table in a format that is not read",
)
OTHER_FILE = "no image, table or outline in a format that is read"
_UNREAD = {
    ARCHIVE: (".zip", ".7z", ".rar", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".iso"),
    OLD_TABLE: (".xls", ".ods", ".numbers"),
    "a video": (".avi", ".mp4", ".mov", ".wmv", ".mpg", ".mpeg", ".mkv"),
    "a picture in a format that is not read": (".gif", ".webp", ".heic", ".jp2", ".nrrd", ".mha", ".mhd"),
    "a document": (".pdf", ".doc", ".docx", ".rtf", ".htm", ".html", ".xml"),
}
_SYSTEM_NAMES = ("__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini", "dicomdir")
_LOCKED_FOLDERS = ("lost+found", "System Volume Information")


@dataclass
class Export:
    """Paths are relative to `root`, with forward slashes, in one order on every machine."""

    root: Path
    images: list[str] = field(default_factory=list)  # masks too
    tables: list[str] = field(default_factory=list)
    outlines: list[str] = field(default_factory=list)  # by their extensions; some are other text
    others: dict[str, str] = field(default_factory=dict)  # path: why it is not read

    @property
    def file_count(self) -> int:
        return len(self.images) + len(self.tables) + len(self.outlines) + len(self.others)


def require_folder(root: Path) -> None:
    if not root.is_dir():
        raise InputError(
            f"The data folder {root} {'is not a folder' if is_there(root) else 'does not exist'}. "
            "Give the folder that holds the images (--from, or 'data' in site.yaml), or mount its drive."
        )


def scan_export(root: Path) -> Export:
    require_folder(root)
    paths = []
    for path in _walk(root.resolve(), "", (root.resolve(),)):
        paths.append(path)
        if len(paths) > MAX_FILES:
            raise InputError(f"{root} holds more than {MAX_FILES:,} files. Give the study's own folder.")
    export = Export(root)
    for path in sorted(paths, key=lambda path: unicodedata.normalize("NFC", path)):
        lower = path.lower()
        if any(_is_system_name(part) for part in lower.split("/")):
            export.others[path] = SYSTEM_FILE
        elif lower.endswith(TABLE_SUFFIXES):
            export.tables.append(path)
        elif lower.endswith(_OUTLINE_SUFFIXES):
            export.outlines.append(path)
        elif lower.endswith(IMAGE_SUFFIXES) or _may_be_image(f"{root}/{path}"):
            export.images.append(path)
        else:
            export.others[path] = next(
                (kind for kind, ends in _UNREAD.items() if lower.endswith(ends)), OTHER_FILE
            )
    return export


def list_images(path: Path) -> dict[str, Path]:
    """A file by its own name, or a folder's images by their paths in it."""
    if path.is_file():
        return {path.name: path}
    if not (is_there(path) and path.is_dir()):
        raise InputError(f"{path} does not exist. Give an image, or a folder of images.")
    return {name: path / name for name in scan_export(path).images}


def _is_system_name(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _SYSTEM_NAMES


def _may_be_image(path: str) -> bool:
    try:
        return looks_like_image(path)
    except OSError:
        return True  # so that it is reported as unreadable


def _walk(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
    """Follows links to folders, except those that lead back up."""
    try:
        with os.scandir(folder) as listing:
            for entry in listing:
                if entry.is_dir():
                    is_link = entry.is_symlink()
                    real = Path(entry.path).resolve() if is_link else Path(entry.path)
                    if not (is_link and any(parent.is_relative_to(real) for parent in above)):
                        yield from _walk(real, f"{prefix}{entry.name}/", (*above, real))
                elif entry.is_file() or not Path(entry.path).exists():  # a broken link is reported
                    yield prefix + entry.name
    except OSError as error:
        if not (_is_system_name(folder.name.lower()) or folder.name in _LOCKED_FOLDERS):
            raise InputError(
                f"Cannot list {folder}: {error.strerror}. Give this account read access, or move it away."
            ) from None
