import os
import subprocess
import sys

import numpy as np
import psutil
import pytest

from fedward.intake.check import check_site, init_site
from fedward.intake.images import decoding
from fedward.intake.images.cache import Cache
from fedward.intake.images.reader import network_input
from fedward.intake.images.scan import Reading
from support.exports import CLASSES, class_folders, save, speckle


@pytest.fixture
def data(tmp_path):
    return class_folders(tmp_path / "data")


def update(data, on_done=lambda done: None):
    """Returns how many images were decoded, and every image's plane."""
    cache, seen = Cache(data.parent), []

    def note(done, total):
        seen.append(done)
        on_done(done)

    jobs = [path.relative_to(data).as_posix() for path in sorted(data.rglob("*.png"))]
    decoded = cache.update(data, jobs, Reading(), note)
    cache.drop_unused()
    return len(jobs) - seen[0], {path: cache.plane(it.pixels) for path, it in decoded.items()}


def assert_right(planes):
    for path, plane in planes.items():
        np.testing.assert_array_equal(plane, network_input(speckle(int(path[-8:-6])), 256))


def test_only_changed_files_are_decoded_again_even_under_their_old_date(data):
    assert [update(data)[0], update(data)[0]] == [12, 0]
    path = data / "benign/p00_a.png"
    old = path.stat()
    os.utime(save(path, speckle(50)), ns=(old.st_atime_ns, old.st_mtime_ns))
    count, planes = update(data)
    assert count == 1
    np.testing.assert_array_equal(planes["benign/p00_a.png"], network_input(speckle(50), 256))


def test_a_removed_image_leaves_the_cache(data):
    update(data)
    (data / "benign/p00_a.png").unlink()
    assert_right(update(data)[1])
    assert [path.stat().st_size for path in data.parent.glob("cache/*.u8")] == [11 * 256 * 256]


def test_an_interrupted_fill_resumes_past_a_half_written_plane(data):
    def interrupt(done):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        update(data, interrupt)
    with next(data.parent.glob("cache/*.u8")).open("ab") as file:
        file.write(b"what a killed check left")
    count, planes = update(data)
    assert count == 7
    assert_right(planes)


@pytest.mark.parametrize("pattern", ["index.json", "*.u8"])
def test_a_cache_that_was_cut_is_filled_again(data, pattern):
    update(data)
    os.truncate(next((data.parent / "cache").glob(pattern)), 100)
    count, planes = update(data)
    assert count == 12
    assert_right(planes)


def test_a_file_that_kills_its_decoder_costs_only_itself(data, monkeypatch):
    def crashing(work, jobs):  # local, so that it travels to the workers by value
        if any("p02" in image for image in jobs):
            os._exit(1)
        return [work(job) for job in jobs]

    monkeypatch.setattr(decoding, "_run_batch", crashing)
    jobs = [f"benign/p0{number}_a.png" for number in (0, 2, 4)]
    errors = [decoded.error for decoded, _ in decoding.decode_all(data, jobs, Reading())]
    assert errors == ["", "it is damaged, and crashed the decoder", ""]


def test_a_killed_check_leaves_no_worker_and_the_next_one_finishes(data):
    site = data.parent / "site"
    init_site(site, data, classes=CLASSES)
    code = (
        "import pathlib, sys; from fedward.intake.check import check_site;"
        "check_site(pathlib.Path(sys.argv[1]), on_progress=lambda done, _: done == 5 and input('paused\\n'))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", code, site], **pipes) as check:
        assert check.stdout.readline() == b"paused\n"
        workers = psutil.Process(check.pid).children()
        check.kill()
    left = psutil.wait_procs(workers, timeout=10)[1]
    assert workers and all(worker.status() == psutil.STATUS_ZOMBIE for worker in left)
    assert check_site(site).counts["train"] == {"benign": 3, "malignant": 3}
