import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fedward.config.study import SplitConfig
from fedward.experiments.divide import _assign_patients
from fedward.intake.site_data import open_site_data
from support.studies import results_of, rows_of, set_options


@given(st.integers(0, 10**6), st.sampled_from([2, 4, 8]), st.integers(250, 400))
def test_patients_are_dealt_whole_and_evenly(seed, site_count, wanted):
    random = np.random.default_rng(seed)
    groups = np.repeat(np.arange(200), random.integers(2, 5, 200))
    dealt = _assign_patients(groups, (groups % 3 == 0).astype(int), site_count, wanted, random)
    assert all(not set(groups[a]) & set(groups[b]) for a, b in itertools.combinations(dealt, 2))
    assert wanted <= sum(map(len, dealt)) < wanted + 4 and np.ptp(list(map(len, dealt))) <= 8


def test_simulated_sites_look_different_and_say_so_under_any_name(cli, exports, tmp_path):
    words = [
        "divide",
        exports["site-3"],
        "--classes",
        "benign,malignant",
        "--sites",
        2,
        "--out",
        tmp_path / "d",
    ]
    assert (cli(*words)[0], cli(*words)[0]) == (0, 2)
    one, other = folders = sorted(tmp_path.glob("d/simulated-*"))
    assert sum(len(rows_of(folder / "labels.csv")) for folder in folders) == 42
    bright, dark = (np.mean([Image.open(path) for path in folder.glob("*.png")]) for folder in folders)
    assert bright > dark + 50
    sites = ["--site", f"north={one}", "--site", f"south={other}"]
    options = set_options("rounds=1", "synthetic.source=none")
    status, said = cli(
        "run", "breast-ultrasound", *sites, "--out", tmp_path / "r", "--via", "local", *options
    )
    assert (status, "simulated: north, south" in said) == (0, True)
    assert results_of(tmp_path / "r")["sites"]["north"]["simulated"]
    assert "Simulated sites:" in (tmp_path / "r" / "report.html").read_text()


def test_label_fractions_are_nested_keep_both_classes_and_spare_the_other_splits(sites):
    data = open_site_data(sites["site-3"], classes=["benign", "malignant"], split=SplitConfig())
    parts = [data.with_labels(fraction, seed=0) for fraction in (0.05, 0.4, 0.8, 1)]
    patients = [set(part.images("train", size=16).groups) for part in parts]
    assert list(map(len, patients)) == [2, 8, 16, 21] and all(a < b for a, b in itertools.pairwise(patients))
    assert (parts[0].counts("train"), parts[0].counts("test")) == ([1, 1], data.counts("test"))
