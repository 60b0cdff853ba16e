import io
import json
import re
import shutil
import uuid
import zipfile

import pytest
from nvflare.private.admin_defs import Message

from drills.deployment import ADMIN, Deployment, wait_until
from fedward import __version__
from fedward.errors import InputError
from fedward.flare import guard
from fedward.flare.job import CLIENT_CONFIG
from fedward.flare.provision import provision
from fedward.site import ledger
from support.environments import ROOT
from support.studies import fedward, results_of, set_options

# Everything else that FLARE's client would act on. Read what a new one does before you add it here or open it.
CLOSED = {
    "admin": "train.get_scopes train.delete_run train.restart train.abort_task train.configure_job_log "
    "sys.shell sys.info sys.report_env sys.configure_site_log resource_manager.report_resources "
    "info.show_stats info.show_errors info.reset_errors",
    "client_command": "check_status abort_task show_stats show_errors reset_errors configure_job_log",
    "aux_communication": "__do_task__ __job_heartbeat__ __sync_runner__ __task_check__ fed.event "
    "ObjectStreamer.Abort ObjectStreamer.Request RM.RELIABLE_REPLY RM.RELIABLE_REQUEST",
    "_net_manager": "bulk_item bulk_test cells change_root comm_config config_vars conns echo heartbeat list_pools "
    "msg_stats peers process_info route show_pool speed start_route stop stop_cell stress url_use",
    "cellnet.channel": "bulk",
    "credential_manager": "key_exchange",
    "download_service__": "download_service__download download_service__source_failure",
    "server_command": "get_task submit_update",
}
JOB_ID = str(uuid.uuid4())


def deploy(job_id=JOB_ID, meta_id=JOB_ID, **files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as app:
        for name, text in {"config/config_fed_client.json": json.dumps(CLIENT_CONFIG), **files}.items():
            app.writestr(name, text)
    request = Message(topic="train.deploy", body=content.getvalue())
    request.set_headers({"job_id": job_id, "job_meta": {"job_id": meta_id}})
    return request


@pytest.mark.parametrize(
    ("request_", "problem"),
    [
        (deploy(), None),
        (
            deploy(
                **{
                    "config/config_fed_client.json": (
                        ROOT / "jobs/pneumonia/app_site-1/config/config_fed_client.json"
                    ).read_text()
                }
            ),
            None,
        ),
        (deploy("site", "site"), "not a UUID"),
        (deploy(meta_id="site"), "two different ids"),
        (deploy(**{"custom/sitecustomize.py": ""}), "BYOC"),
        (deploy(**{"config/config_fed_client.conf": 'include "../../../site/site.yaml"'}), "other files"),
        (deploy(**{"config/config_fed_client.json": '{"format_version": 2}'}), "is not the one"),
    ],
)
def test_a_site_deploys_only_fedwards_own_app_under_a_uuid(request_, problem):
    found = guard.request_problem(request_)
    assert found is None if problem is None else problem in found


def submit_under_id(deployment, job_id):
    job = deployment.folder / job_id
    fedward("job", "build", "breast-ultrasound", "--out", job, *set_options(), check=True)
    meta = json.loads((job / "meta.json").read_text())
    (job / "meta.json").write_text(json.dumps(meta | {"job_id": job_id}))
    return deployment.console(f"submit_job {job}")


def cheat(deployment, *requests):
    (deployment.folder / "cheat.json").write_text(json.dumps(requests))
    deployment.console("check_status client")
    return json.loads((deployment.folder / "replies.json").read_text())


def upgrade(deployment, name):
    deployment.kill(name)
    registered = deployment.log("site-1").count("Successfully registered")
    fedward("upgrade", deployment.kits / name, check=True)
    deployment.start(name)
    if name == "site-1":
        wait_until(lambda: deployment.log(name).count("Successfully registered") > registered, "registration")


@pytest.mark.flare
def test_a_released_kit_refuses_to_work_until_it_is_upgraded_and_then_obeys_only_what_fedward_needs(
    sites, tmp_path, released
):
    with Deployment(tmp_path / "d", {"site-1": sites["site-1"]}, release=released) as deployment:
        kit, study = deployment.kits / "site-1", set_options("rounds=1")
        shell, delete = ["sys.shell", "", "cat site/site.yaml"], ["train.delete_run", "site", ""]
        assert "min_patients" in cheat(deployment, shell)[0]  # the drill can open the door of an old kit
        assert "not a UUID" in submit_under_id(deployment, "site")
        assert deployment.submit(*study).wait(180) == 1
        assert "The server's kit is from an earlier release" in deployment.log(ADMIN)
        assert not (deployment.kits / "localhost" / "studies").exists()

        upgrade(deployment, "localhost")
        assert deployment.submit(*study).wait(180) == 1
        assert "site-1 has a kit without fedward's guard" in deployment.log(ADMIN)
        assert not ledger.read(kit / "site").entries
        assert "site-1 does not say how it is" in deployment.status()

        upgrade(deployment, "site-1")
        fedward("upgrade", deployment.kits / ADMIN, check=True)
        assert re.search(rf"site-1 +yes +{__version__} +yes", deployment.status())
        replies = cheat(deployment, shell, delete, ["train.deploy", "site", ""])
        assert (
            "invalid_request" in replies[0] and "invalid_request" in replies[1] and "not a UUID" in replies[2]
        )
        assert deployment.submit(*study).wait(180) == 0, deployment.log(ADMIN)
        assert results_of(deployment.folder / "out")["rounds_completed"] == 1
        noted = re.findall(r"Requests for ([^:]+):(\S+) are closed", deployment.log("site-1"))
    assert set(noted) == {(channel, topic) for channel, topics in CLOSED.items() for topic in topics.split()}


def test_every_kit_is_set_for_slow_links_and_keeps_its_keys(tmp_path):
    """benchmarks/slow_link.py shows the effect, which takes minutes."""
    kits = provision(ROOT / "app_configs" / "project.yml", tmp_path)
    settings = [json.loads((kit.folder / "local" / "comm_config.json").read_text()) for kit in kits]
    # At 5 Mbit/s, a whole window must arrive well before it is sent again.
    assert all(8 * it["streaming_window_size"] / 5e6 < it["streaming_retry_wait"] / 5 for it in settings)
    shutil.rmtree(tmp_path / "authority")
    with pytest.raises(InputError, match="whose keys would be replaced"):
        provision(ROOT / "app_configs" / "project.yml", tmp_path)
