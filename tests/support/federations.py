from fedward.core.packing import pack
from fedward.study.local import LocalFederation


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

    def all_bytes(self):
        return b"".join(pack(reply) for replies in self.replies for reply in replies.values())
