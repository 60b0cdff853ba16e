import shutil

import pytest

from fedward.experiments.local import LocalFederation
from fedward.protocol.messages import read_reply
from fedward.protocol.progress import AWAITING_CONSENT
from fedward.server.workflow import run_study
from fedward.site import ledger, proposals
from fedward.site.site import Site
from fedward.storage.packing import pack
from support.studies import change_site, results_of

SUBMITTER = "lead@example.org (consortium, lead)"


class Tapped(LocalFederation):
    """Records all messages, and lets a test replace a site's reply: meddle(site, request, reply) -> reply."""

    def __init__(self, folders, meddle=lambda site, request, reply: reply):
        super().__init__(folders)
        self.meddle, self.requests, self.replies = meddle, [], []

    def ask(self, request, *, sites, deadline):
        self.requests.append(request)
        replies = super().ask(request, sites=sites, deadline=deadline)
        replies = {site: self.meddle(site, request, reply) for site, reply in replies.items()}
        self.replies.append(replies)
        return replies

    def sent(self, kind):
        return [request for request in self.requests if request.kind == kind]


def ask(site, request):
    return read_reply(site.handle(pack(request)))


def run(study, federation, out, report=id):
    run_study(study, federation, out, report=report)
    return results_of(out)


class Killed(BaseException):
    pass


def run_until(kill_at, study, sites, out):
    for folder in sites.values():  # so that the requests are those of a first study
        shutil.rmtree(folder / "received", ignore_errors=True)
    federation = Tapped(sites)

    def meddle(site, request, reply):
        if len(federation.requests) == kill_at:
            raise Killed
        return reply

    federation.meddle = meddle
    with pytest.raises(Killed):
        run(study, federation, out)


def reviewing(folders, meddle=lambda site, request, reply: reply, *, submitter=SUBMITTER):
    """A federation of sites as they are in a deployment, where each study waits for an officer."""
    federation = Tapped(folders, meddle)
    for name, folder in folders.items():
        change_site(folder, release={"review_studies": True})
        federation.members[name] = Site(name, folder, submitter=submitter)
    return federation


def undecided(site_dir):
    return [it for it in proposals.proposals(site_dir) if it.decision(ledger.read(site_dir)) is None]


def deciding(folders, **choices):
    """A progress callback at which the officers decide. They approve, unless `choices` has options for their site."""

    def report(progress):
        for name in progress.waiting_for if progress.stage == AWAITING_CONSENT else ():
            for proposal in undecided(folders[name]):
                options = {"approve": True, "officer": f"Officer of {name}", **choices.get(name, {})}
                proposals.decide(folders[name], proposal, **options)

    return report
