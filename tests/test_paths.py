import pytest

from fedward.config.site_settings import load_site_config
from fedward.intake.cohort.splits import load_record
from fedward.intake.listing import list_images, require_folder
from fedward.paths import is_there
from fedward.site import training_record
from fedward.storage.site_decision import read_site_decision


def test_a_missing_file_is_not_there(tmp_path):
    (tmp_path / "file").touch()
    found = [is_there(tmp_path / name) for name in (".", "file", "other", "file/below")]
    assert found == [True, True, False, False]


@pytest.mark.parametrize(
    "read",
    [
        load_record,
        load_site_config,
        list_images,
        require_folder,
        lambda folder: training_record.read(folder, "cohort"),
        lambda folder: read_site_decision(folder, "digest"),
    ],
)
def test_a_folder_that_cannot_be_read_is_not_taken_for_an_empty_one(tmp_path, read):
    (folder := tmp_path / "site").symlink_to(folder)  # unlike a permission, this stops root too
    with pytest.raises(OSError, match="symbolic links"):
        read(folder)
