"""A Federation in this process. Messages are packed as for FLARE, so the results are the same."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fedward.core.messages import Reply, Request, read_reply
from fedward.core.packing import pack
from fedward.site.site import Site


class LocalFederation:
    def __init__(self, folders: Mapping[str, Path]) -> None:
        self.members = {name: Site(name, folder) for name, folder in folders.items()}
        self.sites = tuple(sorted(folders))

    def ask(self, request: Request, *, sites: Sequence[str], deadline: float) -> dict[str, Reply]:
        """Sites answer one after another, and none is ever late."""
        blob = pack(request)
        return {name: read_reply(self.members[name].handle(blob)) for name in sites}
