import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

from fedward.cli.main import main
from fedward.experiments.local import LocalFederation
from fedward.experiments.run import run
from fedward.server.workflow import run_study
from support.released import released_python
from support.studies import SITES, make_exports, make_site, tiny_study

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def _own_phantom_cache(tmp_path_factory):
    """The tests neither read nor fill the user's cache of phantoms. Downloaded weights stay where they are."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDWARD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Run only the tier that takes under three minutes.")


def pytest_collection_modifyitems(config, items):
    def is_slow(item):
        marked = item.get_closest_marker("slow") or item.get_closest_marker("flare")
        return marked or {"browse", "shared_data", "released", "harmonised"} & set(item.fixturenames)

    if config.getoption("quick"):
        config.hook.pytest_deselected(items=list(filter(is_slow, items)))
        items[:] = [item for item in items if not is_slow(item)]


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def exports(tmp_path_factory):
    """Three hospitals' phantom images. Never changed."""
    return make_exports(tmp_path_factory.mktemp("exports"))


@pytest.fixture(scope="session")
def _checked_sites(tmp_path_factory, exports):
    folder = tmp_path_factory.mktemp("sites")
    for name, export in exports.items():
        make_site(folder / name, export)
    # Leave the tiny study's screened samples in place, or every test would spend seconds on them.
    folders = {name: folder / name for name in exports}
    run_study(tiny_study("rounds=1"), LocalFederation(folders), tmp_path_factory.mktemp("warm"), report=id)
    for name in exports:
        shutil.rmtree(folder / name / "received")
        for path in (folder / name).glob("ledger*"):
            path.unlink()
    return folder


@pytest.fixture
def sites(tmp_path, _checked_sites):
    """A fresh checked site folder for each export."""
    shutil.copytree(_checked_sites, tmp_path / "sites")
    return {name: tmp_path / "sites" / name for name in SITES}


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory, _checked_sites):
    """The folder of the tiny study, run once in-process without a fault."""
    folder = tmp_path_factory.mktemp("unbroken")
    shutil.copytree(_checked_sites, folder / "sites")
    run(
        tiny_study(),
        {n: folder / "sites" / n for n in SITES},
        folder / "out",
        via="local",
        report=id,
        tell=id,
    )
    return folder / "out"


@pytest.fixture(scope="session")
def harmonised(tmp_path_factory, _checked_sites):
    """The same with harmonisation to site-1, where no translator is turned down. Its sites are beside it."""
    folder = tmp_path_factory.mktemp("harmonised")
    shutil.copytree(_checked_sites, folder / "sites")
    changes = ["method=cyclegan", "target=site-1", "max_auc_drop=1", "translator.max_steps=30"]
    study = tiny_study(*(f"harmonisation.{change}" for change in changes))
    run(study, {n: folder / "sites" / n for n in SITES}, folder / "out", via="local", report=id, tell=id)
    return folder / "out"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    return released_python(tmp_path_factory.mktemp("released"))


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run a command in this process, and return its exit status and all that it said."""

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["fedward", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return call


@pytest.fixture(scope="module")
def browse():
    """Open a file in Chromium."""
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def open_page(path, width=1200):
            page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
            page.goto(path.as_uri())
            return page

        yield open_page
