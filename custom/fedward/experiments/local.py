"""A Federation in this process. Messages are packed as for FLARE, so the results are the same."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fedward.config.site_policy import OPEN_POLICY
from fedward.config.site_settings import SITE_FILE, SiteConfig, load_site_config
from fedward.config.study import CENTRALISED, StudyConfig
from fedward.errors import InputError
from fedward.intake.site_data import SiteData
from fedward.intake.site_file import write_site_file
from fedward.protocol.messages import Reply, Request, Train, Update, read_reply, read_request
from fedward.site import ledger, training_record
from fedward.site.handlers import HANDLERS
from fedward.site.site import Site
from fedward.storage.packing import pack


class LocalFederation:
    def __init__(self, folders: Mapping[str, Path]) -> None:
        self.members = {name: Site(name, folder, one_machine=True) for name, folder in folders.items()}
        self.sites = tuple(sorted(folders))

    def ask(self, request: Request, *, sites: Sequence[str], deadline: float) -> dict[str, Reply]:
        """Sites answer one after another, and none is ever late."""
        blob = pack(request)
        return {name: read_reply(self.members[name].handle(blob)) for name in sites}

    def centralise(self, names: Sequence[str], folder: Path, classes: Sequence[str]) -> None:
        """Add a site that holds all the images of these."""
        for name in names:
            config = load_site_config(self.members[name].folder)
            if config.privacy or "classifier_weights" not in config.release.allow:
                raise InputError(
                    f"The centralised arm would bypass the policy in {name}'s site.yaml. Leave it out of --arms."
                )
        write_site_file(
            folder / SITE_FILE, SiteConfig(data=folder, classes=tuple(classes), release=OPEN_POLICY)
        )
        self.members[CENTRALISED] = _CentralisedSite(folder, [self.members[name] for name in sorted(names)])
        self.sites = tuple(sorted(self.members))


class _CentralisedSite(Site):
    def __init__(self, folder: Path, parts: Sequence[Site]) -> None:
        super().__init__(CENTRALISED, folder, one_machine=True)
        self._parts = parts

    def handle(self, blob: bytes) -> bytes:
        """These weights come from every site's images, so they belong in every site's ledger."""
        packed = super().handle(blob)
        if isinstance(reply := read_reply(packed), Update):
            study = read_request(blob).study
            for part in self._parts:
                training_record.keep(part.folder, reply.cohort, part.open_data(study))
                ledger.record(
                    part.folder,
                    study=study.name,
                    kind=reply.kind,
                    blob=packed,
                    releases=HANDLERS[Train].releases,
                )
        return packed

    def open_data(self, study: StudyConfig) -> SiteData:
        seed = study.split.seed
        return SiteData.join(
            [s.open_data(study).with_labels(study.labelled_at(s.name), seed=seed) for s in self._parts]
        )
