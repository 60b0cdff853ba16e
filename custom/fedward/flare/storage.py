"""FLARE's job store, kept inside the server's kit wherever that is unpacked or mounted."""

from pathlib import Path
from typing import Any

from nvflare.apis.job_def import is_valid_job_id
from nvflare.apis.storage import StorageException
from nvflare.app_common.storages.filesystem_storage import FilesystemStorage

JOBS = "job-store/jobs"


class KitStorage(FilesystemStorage):
    """The stock class takes only absolute paths. FLARE's server processes run with the kit as their folder.

    A job may name its own id, and FLARE empties the kit's folder of that name. So only UUIDs are stored or listed.
    """

    def __init__(self, folder: str = ".") -> None:
        super().__init__(root_dir=str(Path(folder).absolute()))

    def create_object(self, uri: str, *args: Any, **kwargs: Any) -> str:
        if _is_misnamed_job(uri):
            raise StorageException("The job's id is not a UUID. Remove job_id from its meta.json.")
        return super().create_object(uri, *args, **kwargs)

    def list_objects(self, path: str, without_tag: str | None = None) -> list[str]:
        return [uri for uri in super().list_objects(path, without_tag) if not _is_misnamed_job(uri)]


def _is_misnamed_job(uri: str) -> bool:
    return Path(uri).parent == Path(JOBS) and not is_valid_job_id(Path(uri).name)
