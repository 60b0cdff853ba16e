import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from fedward.study.run import run
from support.studies import SITES, make_exports, make_site, tiny_study

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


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
        warn=id,
    )
    return folder / "out"
