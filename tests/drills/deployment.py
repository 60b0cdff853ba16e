"""Kits started as real processes, on loopback or in two network namespaces of their own."""

import os
import secrets
import shutil
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import yaml
from typer.testing import CliRunner

from drills.throttle import throttled
from fedward.cli.main import app
from fedward.flare.poc import free_port, loopback_project
from fedward.flare.processes import Processes, end_marked, flare_environment, marked
from fedward.flare.provision import BUILDERS
from fedward.site import proposals
from support.federations import undecided
from support.studies import SITES, change_site, command, fedward

ADMIN = "admin@example.org"
INJECTION = Path(__file__).parent / "injection"
# Only ever assigned inside the namespaces that a drill creates.
HUB_ADDRESS, REMOTE_ADDRESS = "10.77.0.1", "10.77.0.2"


def wait_until(condition, what, seconds=180):
    ends = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > ends:
            raise TimeoutError(f"{what} did not happen within {seconds} s")
        time.sleep(0.2)
    return found


def run(*words):
    subprocess.run([str(word) for word in words], check=True, capture_output=True)


@contextmanager
def officers(site_dirs):
    """While the block runs, each request is approved at the folders that `site_dirs()` gives."""
    ended = threading.Event()

    def approve():
        while not ended.wait(0.2):
            for folder in site_dirs():
                for proposal in undecided(folder):
                    proposals.decide(folder, proposal, approve=True, officer="Drill")

    thread = threading.Thread(target=approve)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


class Deployment(ExitStack):
    """With `site_folders`, kits from `fedward provision`. Without, stock kits from `nvflare provision`.

    `release` is a function that runs another release's Python, to make the kits. `link` is the sites' bits per second.
    The hospitals review studies, and at each of `approving` an officer approves every request. The default is all.
    """

    def __init__(
        self,
        folder,
        site_folders=None,
        *,
        namespaces=False,
        injection=INJECTION,
        release=None,
        link=None,
        approving=None,
    ):
        super().__init__()
        self.folder, self.site_folders, self.injection = folder, site_folders, injection
        self._release, self._link = release, link
        self.sites = tuple(site_folders or SITES)
        self.approving = tuple(site_folders or ()) if approving is None else approving
        self.hub, self.remote = (f"drill-{secrets.token_hex(4)}" if namespaces else None for _ in range(2))
        self.server = "server" if namespaces else "localhost"
        self.project = loopback_project(self.sites, port=free_port())
        if namespaces:
            self.project["participants"][0].update(name="server", default_host=HUB_ADDRESS)
        self.processes = {n: Processes(folder / f"{n}.log") for n in (self.server, ADMIN, *self.sites)}
        self.kits = folder / "kits"

    def __enter__(self):
        super().__enter__()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._provision()
            if self.hub:
                self._make_network()
            if self._link:
                self._throttle()
            self.callback(lambda: [end_marked(processes.mark) for processes in self.processes.values()])
            self.enter_context(officers(lambda: map(self.site, self.approving)))
            for name in (self.server, *self.sites):
                self.start(name)
            wait_until(
                lambda: all("Successfully registered" in self.log(s) for s in self.sites), "registration"
            )
        except BaseException:
            self.close()
            raise
        return self

    def _provision(self):
        project_file = self.folder / "project.yml"
        project_file.write_text(yaml.safe_dump({**self.project, "builders": BUILDERS}))
        if self.site_folders:
            if self._release:
                self._release("-m", "fedward", "provision", project_file, "--out", self.kits)
            else:
                fedward("provision", project_file, "--out", self.kits, check=True)
            for name, folder in self.site_folders.items():
                shutil.copytree(folder, self.site(name), dirs_exist_ok=True)
                change_site(self.site(name), release={"review_studies": True})
            return
        run(
            "env",
            f"HOME={self.folder}",
            sys.executable,
            "-m",
            "nvflare.cli",
            "provision",
            "-p",
            project_file,
            "-w",
            self.kits,
        )
        self.kits = self.kits / "fedward" / "prod_00"
        resources = self.kits / self.server / "local" / "resources.json.default"
        resources.write_text(resources.read_text().replace("/tmp/nvflare", str(self.folder)))

    def site(self, name):
        return self.kits / name / "site"

    def status(self):
        """In this process, because drills ask for it again and again."""
        done = CliRunner().invoke(app, ["status", "--admin-kit", str(self.kits / ADMIN)])
        assert done.exit_code == 0, done.exception
        return done.stdout

    def _throttle(self):
        port = self.project["participants"][0]["fed_learn_port"]
        slow = self.enter_context(throttled(port, bits_per_second=self._link))
        for config in self.kits.glob("*/startup/fed_client.json"):
            config.write_text(config.read_text().replace(f":{port}", f":{slow}"))

    def _make_network(self):
        for namespace in (self.hub, self.remote):
            run("ip", "netns", "add", namespace)
            self.callback(run, "ip", "netns", "delete", namespace)
        run("ip", "-n", self.hub, "link", "add", "wire", "type", "veth", "peer", "wire", "netns", self.remote)
        for namespace, address in ((self.hub, HUB_ADDRESS), (self.remote, REMOTE_ADDRESS)):
            run("ip", "-n", namespace, "address", "add", f"{address}/24", "dev", "wire")
            for link in ("lo", "wire"):
                run("ip", "-n", namespace, "link", "set", link, "up")

    def set_link(self, state):
        run("ip", "-n", self.hub, "link", "set", "wire", state)

    def fill_disk(self, folder):
        """Move `folder` to a small disk of its own, and fill that. Returns the file that fills it."""
        kept = shutil.copytree(folder, self.folder / "kept")
        run("mount", "-t", "tmpfs", "-o", "size=64m", "drill", folder)
        self.callback(run, "umount", "--lazy", folder)
        shutil.copytree(kept, folder, dirs_exist_ok=True)
        with suppress(OSError):
            (folder / "ballast").write_bytes(bytes(64 << 20))
        return folder / "ballast"

    def spawn(self, name, words, **options):
        namespace = self.remote if name == "site-3" else self.hub
        inside = ["ip", "netns", "exec", namespace] if namespace else []
        return self.processes[name].start(
            [*inside, *words],
            PYTHONPATH=os.pathsep.join(filter(None, [str(self.injection), os.environ.get("PYTHONPATH")])),
            DRILL_FOLDER=str(self.folder),
            **options,
        )

    def start(self, name):
        self.spawn(name, ["bash", self.kits / name / "startup" / "sub_start.sh", "--once"])

    def submit(self, *options, study="breast-ultrasound"):
        return self.spawn(
            ADMIN,
            command(
                "submit", study, "--admin-kit", self.kits / ADMIN, "--out", self.folder / "out", *options
            ),
        )

    def console(self, *lines):
        """What the admin console prints for these commands."""
        inside = ["ip", "netns", "exec", self.hub] if self.hub else []
        return subprocess.run(
            [*inside, "bash", self.kits / ADMIN / "startup" / "fl_admin.sh"],
            input="\n".join([ADMIN, *lines, "bye", ""]),
            env={**flare_environment(), "HOME": str(self.folder)},
            capture_output=True,
            text=True,
            timeout=120,
        ).stdout

    def log(self, name):
        return self.processes[name].log.read_text(errors="replace")

    def find(self, name, word):
        """The participant's own processes that have `word` in their command."""
        found = []
        for process in marked(self.processes[name].mark):
            with suppress(psutil.Error):
                found += [process] * (word in " ".join(process.cmdline()))
        return found

    def kill(self, name, word=None):
        if word is None:
            return end_marked(self.processes[name].mark)
        (process,) = self.find(name, word)
        process.kill()

    def stop(self, name):
        """As systemd does: SIGTERM to every process, and SIGKILL to those that outlast it."""
        processes = marked(self.processes[name].mark)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        psutil.wait_procs(processes, timeout=2)
        self.kill(name)

    def job_processes(self):
        words = ("worker_process", "runner_process", "fedward.site.worker")
        return [p for name in (self.server, *self.sites) for word in words for p in self.find(name, word)]

    def inject(self, fault):
        (self.folder / "fault").write_text(fault)

    def await_round_two(self):
        wait_until((self.folder / "reached").exists, "the second round", 300)

    def release(self):
        (self.folder / "fault").unlink(missing_ok=True)
