"""FLARE's job store, kept inside the server's kit wherever that is unpacked or mounted."""

from pathlib import Path

from nvflare.app_common.storages.filesystem_storage import FilesystemStorage


class KitStorage(FilesystemStorage):
    """The stock class takes only absolute paths. FLARE's server processes run with the kit as their folder."""

    def __init__(self, folder: str = ".") -> None:
        super().__init__(root_dir=str(Path(folder).absolute()))
