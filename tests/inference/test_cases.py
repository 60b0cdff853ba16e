import numpy as np
import pydicom
from PIL import Image

from support.studies import rows_of


def write_scans(folder, export, keys):
    folder.mkdir()
    for at, (patient, exam, side) in enumerate(keys):
        scan = pydicom.Dataset()
        scan.update(
            {
                "SOPClassUID": pydicom.uid.UltrasoundImageStorage,
                "SOPInstanceUID": f"1.2.{at + 1}",
                "Modality": "US",
            }
        )
        scan.update({"PatientID": patient, "AccessionNumber": exam, "Laterality": side})
        scan.set_pixel_data(
            np.asarray(Image.open(export / "images" / f"phantom-{at:04d}.png")), "MONOCHROME2", 8
        )
        scan.save_as(folder / f"{at}.dcm", enforce_file_format=True)
    return folder


def test_a_case_gets_its_most_suspicious_images_answer_and_nobody_is_guessed(
    cli, unbroken, exports, tmp_path
):
    keys = [("P1", "A1", "L"), ("P1", "A1", "R"), ("P1", "A2", "L"), ("P2", "A3", "L"), ("", "", "")]
    scans = write_scans(tmp_path / "scans", exports["site-1"], keys)

    def predict(by, *more):
        assert cli("predict", unbroken, scans, "--by", by, "--out", tmp_path / f"{by}.csv", *more)[0] == 0
        return rows_of(tmp_path / f"{by}.csv")

    images = predict("image")
    assert [(row["patient"], row["exam"]) for row in images] == [key[:2] for key in keys]
    each = [float(row["probability"]) for row in images]
    *exams, nobody = predict("exam")
    assert [(row["exam"], float(row["probability"]), row["images"]) for row in exams] == [
        ("A1", max(each[:2]), "2"),
        ("A2", each[2], "1"),
        ("A3", each[3], "1"),
    ]
    assert (nobody["prediction"], nobody["error"]) == ("", "4.dcm names no exam")
    first, second, _ = predict("patient", "--threshold", (max(each[:3]) + each[3]) / 2)
    assert (float(first["probability"]), first["exam"], first["side"].count("/")) == (
        max(each[:3]),
        "A1 / A2",
        1,
    )
    assert {first["prediction"], second["prediction"]} == {"benign", "malignant"}


def test_files_without_headers_take_their_patients_from_the_site(cli, unbroken, exports, tmp_path):
    words = ["predict", unbroken, exports["site-1"], "--by", "patient", "--out", tmp_path / "p.csv"]
    status, said = cli(*words)
    assert (status, "30 images name no patient" in said) == (2, True)
    assert cli(*words, "--site", unbroken.parent / "sites" / "site-1")[0] == 0
    assert [row["patient"] for row in rows_of(tmp_path / "p.csv")] == [
        f"phantom-{at:04d}" for at in range(30)
    ]
    assert cli(*words, "--threshold", 20)[0] == 2
