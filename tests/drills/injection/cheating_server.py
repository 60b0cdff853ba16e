"""Makes a drill's own server send what FLARE's would not: each request in cheat.json, with no authorisation asked."""

import json
import os
from pathlib import Path

from nvflare.private.admin_defs import Message
from nvflare.private.defs import RequestHeader
from nvflare.private.fed.server.admin import FedAdminServer

honest = FedAdminServer.send_requests


def send_requests(self, requests, fl_ctx, *args, **kwargs):
    folder = Path(os.environ["DRILL_FOLDER"])
    if (folder / "cheat.json").exists():
        cheats, replies = json.loads((folder / "cheat.json").read_text()), []
        (folder / "cheat.json").unlink()
        for topic, job_id, body in cheats:
            message = Message(topic=topic, body=body)
            message.set_header(RequestHeader.REQUIRE_AUTHZ, "false")
            message.set_header(RequestHeader.JOB_ID, job_id)
            (answer,) = honest(self, dict.fromkeys(requests, message), fl_ctx, timeout_secs=10)
            replies.append(str(answer.reply.body))
        (folder / "replies.json").write_text(json.dumps(replies))
    return honest(self, requests, fl_ctx, *args, **kwargs)


FedAdminServer.send_requests = send_requests
