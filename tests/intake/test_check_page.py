import numpy as np
import pytest
from PIL import Image, ImageDraw

from support.exports import capture, class_folders, prepare, save, speckle, with_flow

MARKUP = '<img src=x onerror="document.title=1">'


@pytest.fixture(scope="module")
def page(tmp_path_factory, browse):
    folder = tmp_path_factory.mktemp("page")
    data = class_folders(folder / "data")
    named = Image.fromarray(speckle(50, (256, 256)))
    ImageDraw.Draw(named).text((10, 10), "TEST PATIENT 1970-01-01", fill=255, font_size=12)
    save(data / f"benign/{MARKUP}.png", named)
    save(data / "malignant/copy.png", speckle(0))
    save(data / "benign/p02_a_mask.png", np.eye(96, 128, dtype=np.uint8))
    (data / "benign/broken.png").write_text("not a picture")
    (data / "notes.txt").write_text("notes")
    rows = [f"{path.stem},{path.parent.name}" for path in data.glob("*/*.png") if "mask" not in path.name]
    (data / "labels.csv").write_text("\n".join(["file,label", "<b>gone</b>,benign", *rows]))
    prepare(folder / "site", data)
    return browse(folder / "site/check.html")


def test_every_file_and_row_is_accounted_for(page):
    assert [row.split("\t") for row in page.locator("#flow tbody tr").all_inner_texts()] == [
        ["Files found", "", "18"],
        ["Not read: no image, table or outline in a format that is read", "−1", "17"],
        ["Tables", "−1", "16"],
        ["Masks and outlines", "−1", "15"],
        ["Unreadable", "−1", "14"],
        ["Conflicting labels", "−2", "12"],
        ["Images used", "", "12"],
    ]
    assert "Matched to an image: 15. Unmatched: 1." in page.inner_text("#rows")
    assert "notes.txt" in page.inner_text("#files")
    assert "benign/broken.png\tit is empty, damaged" in page.inner_text("#excluded")


def test_it_opens_with_the_verdict_and_what_to_do(page):
    order = page.evaluate("[...document.body.children].map(part => part.id || part.tagName)")
    assert order[:4] == ["H1", "verdict", "next", "files-to-images"]
    assert page.inner_text("#verdict").startswith("Not ready to train. Each split needs 5 patients")


def test_crops_and_doppler_images_are_shown(browse, tmp_path):
    save(tmp_path / "data/benign/screen.png", capture(speckle(0, (300, 330))))
    save(tmp_path / "data/benign/flow.png", with_flow(speckle(1)))
    prepare(tmp_path / "site", tmp_path / "data")
    page = browse(tmp_path / "site/check.html")
    assert page.inner_text("#crops figcaption") == "screen.png\n560x420: [100, 70, 430, 370]"
    assert page.inner_text("#not-scans h3") == "Colour Doppler or a coloured overlay: 1"
    assert page.evaluate(
        "[...document.querySelectorAll('#crops img, #not-scans img')].map(it => it.naturalWidth)"
    ) == [256, 128]


def test_the_pictures_show(page):
    assert page.locator("#sheet img").count() == 12
    assert page.evaluate("[...document.images].every(image => image.naturalWidth >= 128)")


def test_a_conflicting_pair_stands_side_by_side(page):
    left, right = (image.bounding_box() for image in page.locator(".pair.conflict img").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]


def test_names_stay_text(page):
    assert page.locator("#text figcaption").all_inner_texts() == [f"{MARKUP}.png"]
    assert "<b>gone</b>" in page.inner_text("#rows") and page.title() == "Data check: site"


def test_it_fits_a_narrow_window(page):
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
