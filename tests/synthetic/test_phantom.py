from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

from fedward.synthetic.phantom.drawing import CPU, POOL_SCANNER, simulate
from fedward.synthetic.phantom.draws import Draws
from fedward.synthetic.phantom.exports import HOSPITAL_SCANNERS
from fedward.synthetic.phantom.lexicon import FREQUENCIES, Descriptors, draw_descriptors
from support.phantoms import drawn
from support.studies import rows_of

COUNT, SIZE = 24, 128
PLAIN = {
    "shape": "oval",
    "orientation": "parallel",
    "margin": "circumscribed",
    "echo pattern": "hypoechoic",
    "posterior features": "none",
    "halo": "absent",
    "calcifications": "absent",
}
CLEAR = replace(POOL_SCANNER, speckle=(0, 0), marked_share=0, mean_grey=(0.4, 0.4))


def seen(changes):
    """The same breasts each time, with a plain mass but for the changes."""
    terms = {
        name: torch.full((COUNT, 1, 1), list(FREQUENCIES[name]).index(term))
        for name, term in (PLAIN | changes).items()
    }
    described = Descriptors(torch.ones(COUNT, 1, 1), terms)
    phantoms = simulate(Draws(COUNT, 0, CPU), described, size=SIZE, scanner=CLEAR)
    return phantoms.images.float(), phantoms.masks.float() / 255, phantoms.aspect


def grown(masks, pixels):
    return functional.max_pool2d(masks, 2 * pixels + 1, stride=1, padding=pixels)


def core(masks):
    return 1 - grown(1 - masks, 3)


def mean_in(images, where):
    return (images * where).sum((1, 2)) / where.sum((1, 2)).clamp(min=1)


def detail(images, pixels):
    return images - functional.avg_pool2d(images, 2 * pixels + 1, 1, pixels, count_include_pad=False)


MEASURES = {
    "height over width": lambda images, masks, aspect: masks.amax(2).sum(1) / masks.amax(1).sum(1) / aspect,
    "length of outline": lambda images, masks, aspect: (
        sum(masks.diff(dim=axis).abs().sum((1, 2)) for axis in (1, 2)) ** 2 / masks.sum((1, 2))
    ),
    "departure from an ellipse": lambda images, masks, aspect: (
        torch.stack([mask.nonzero().float().T.cov().det().sqrt() for mask in masks]) / masks.sum((1, 2))
    ),
    "step at the margin": lambda images, masks, aspect: (
        mean_in(images, grown(masks, 2) - masks) - mean_in(images, masks * grown(1 - masks, 2))
    ),
    "grey inside": lambda images, masks, aspect: mean_in(images, core(masks)),
    "mottle inside": lambda images, masks, aspect: mean_in(detail(images, 3).abs(), core(masks)),
    "spread inside": lambda images, masks, aspect: mean_in(
        (images - mean_in(images, core(masks))[:, None, None]).abs(), core(masks)
    ),
    "brightest speck": lambda images, masks, aspect: (detail(images, 2) * core(masks)).amax((1, 2)),
    "grey around": lambda images, masks, aspect: mean_in(images, grown(masks, 10) - grown(masks, 2)),
    "grey behind": lambda images, masks, aspect: mean_in(
        images, (masks.cumsum(1) > 3) * (1 - grown(masks, 3))
    ),
}


@pytest.mark.parametrize(
    ("descriptor", "more", "less", "measure"),
    [
        ("shape", "round", "oval", "height over width"),
        ("shape", "irregular", "oval", "departure from an ellipse"),
        ("orientation", "not parallel", "parallel", "height over width"),
        ("margin", "microlobulated", "circumscribed", "length of outline"),
        ("margin", "angular", "circumscribed", "departure from an ellipse"),
        ("margin", "spiculated", "circumscribed", "length of outline"),
        ("margin", "circumscribed", "indistinct", "step at the margin"),
        ("echo pattern", "hypoechoic", "anechoic", "grey inside"),
        ("echo pattern", "isoechoic", "hypoechoic", "grey inside"),
        ("echo pattern", "hyperechoic", "isoechoic", "grey inside"),
        ("echo pattern", "heterogeneous", "hypoechoic", "mottle inside"),
        ("echo pattern", "complex", "hypoechoic", "spread inside"),
        ("posterior features", "enhancement", "none", "grey behind"),
        ("posterior features", "none", "shadowing", "grey behind"),
        ("posterior features", "combined", "shadowing", "grey behind"),
        ("posterior features", "enhancement", "combined", "grey behind"),
        ("halo", "present", "absent", "grey around"),
        ("calcifications", "present", "absent", "brightest speck"),
    ],
)
def test_each_descriptor_shows_in_the_pixels(descriptor, more, less, measure):
    high, low = (MEASURES[measure](*seen({descriptor: term})) for term in (more, less))
    assert (high > low).float().mean() >= 0.75


@pytest.mark.parametrize("label", [0, 1])
def test_descriptors_come_at_the_frequencies_of_the_table(label):
    described = draw_descriptors(Draws(20_000, 0, CPU), torch.full((20_000,), label))
    for name, terms in FREQUENCIES.items():
        found = [described.has(name, term).mean().item() for term in terms]
        assert found == pytest.approx([shares[label] for shares in terms.values()], abs=0.012)


def test_a_seed_draws_the_same_phantoms_however_many_follow_and_leaves_the_random_state():
    before = torch.get_rng_state()
    (few, _), (many, masks) = drawn(5, size=64), drawn(40, size=64)
    assert (few == many[:5]).all() and len(np.unique(many, axis=0)) == 40
    assert masks.any(axis=(1, 2)).all() and torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("scanner", HOSPITAL_SCANNERS)
def test_each_demo_hospital_has_settings_that_the_pool_lacks(scanner):
    ranges = [
        (own, getattr(POOL_SCANNER, name)) for name, own in asdict(scanner).items() if isinstance(own, tuple)
    ]
    assert sum(own[0] > pool[1] or own[1] < pool[0] for own, pool in ranges) >= 2


def test_the_command_writes_an_export_that_a_site_takes_and_replaces_nothing(cli, tmp_path):
    out = tmp_path / "export"
    assert cli("phantoms", "--count", 30, "--seed", 4, "--out", out)[0] == 0
    rows = rows_of(out / "labels.csv")
    assert [row["label"] for row in rows] == ["benign", "malignant"] * 15
    assert all(row[name] in terms for row in rows for name, terms in FREQUENCIES.items())
    assert (
        Image.open(out / "images" / "phantom-0007.png").size
        == Image.open(out / "images" / "phantom-0007_mask.png").size
    )
    status, said = cli("site", "init", tmp_path / "site", "--from", out, "--classes", "benign,malignant")
    assert status == 0, said
    assert cli("site", "check", tmp_path / "site")[0] == 0
    assert [row["label"] for row in rows_of(tmp_path / "site" / "cohort.csv")] == [
        row["label"] for row in rows
    ]
    status, said = cli("phantoms", "--out", out)
    assert (status, "Give another --out" in said, rows_of(out / "labels.csv")) == (2, True, rows)
