import shutil

import pytest

from fedward.experiments.local import LocalFederation
from fedward.protocol.messages import read_reply
from fedward.server.workflow import run_study
from fedward.storage.packing import pack
from support.studies import results_of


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
