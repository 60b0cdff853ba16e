import re
import subprocess
from collections import Counter

import pytest
from pydantic import BaseModel

from fedward.config.presets import PRESETS, load_study
from fedward.config.study import StudyConfig
from fedward.errors import InputError
from fedward.flare.job import build_job
from fedward.protocol.messages import REQUESTS
from fedward.site.handlers import HANDLERS
from support.environments import ROOT
from support.studies import SITES


def contents(folder):
    return {path.relative_to(folder): path.read_text() for path in folder.rglob("[!.]*") if path.is_file()}


def test_the_committed_jobs_are_those_that_the_presets_give(tmp_path):
    for name in PRESETS:
        build_job(load_study(name), tmp_path / name, sites=SITES)
    assert contents(ROOT / "jobs") == contents(tmp_path), "run scripts/build-jobs"


def test_building_a_job_never_replaces_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        build_job(load_study("breast-ultrasound"), tmp_path)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_no_key_kit_or_weights_are_tracked():
    tracked = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
    assert not [
        name
        for name in tracked
        if re.search(r"startup/|\.(__nvfl_sig.json|key|crt|pem|safetensors|checkpoint)$", name)
    ]
    assert not [name for name in tracked if b"PRIVATE" + b" KEY-----" in (ROOT / name).read_bytes()]


def keys(model, prefix=""):
    for name, field in model.model_fields.items():
        is_section = isinstance(field.default, BaseModel)
        yield from keys(type(field.default), f"{prefix}{name}.") if is_section else [prefix + name]


def test_every_study_key_is_documented():
    page = (ROOT / "docs" / "configuration.md").read_text()
    assert [key for key in keys(StudyConfig) if f"`{key}`" not in page] == []


def test_links_in_the_docs_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("poc_workspace/*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_a_name_has_one_meaning():
    files = [path for path in (ROOT / "custom").rglob("*.py") if not path.name.startswith("__")]
    classes = Counter(
        name for path in files for name in re.findall(r"^class (\w+)", path.read_text(), re.MULTILINE)
    )
    assert [name for name, count in classes.items() if count > 1] == []
    # Exported bundles name fedward.inference.network.
    assert [name for name, count in Counter(path.stem for path in files).items() if count > 1] == ["network"]


def test_every_request_has_a_handler():
    assert set(REQUESTS) == HANDLERS.keys()
