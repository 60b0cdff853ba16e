import shutil

from support.exports import cohort
from support.studies import rows_of


def test_a_hospitals_own_threshold_is_used_with_its_site_and_can_be_overruled(
    cli, unbroken, exports, tmp_path
):
    site = shutil.copytree(unbroken.parent / "sites" / "site-3", tmp_path / "site")
    untrained = {image: row["label"] for image, row in cohort(site).items() if row["split"] != "train"}
    ledger = (site / "ledger.jsonl").read_bytes()

    def predict(*more):
        status, said = cli("predict", unbroken, exports["site-3"], "--out", tmp_path / "p.csv", *more)
        assert status == 0
        return {
            row["image"]: row for row in rows_of(tmp_path / "p.csv")
        }, "this site's own calibration" in said

    plain, _ = predict()
    status, said = cli("site", "calibrate", site, unbroken, "--sensitivity", 0.95)
    assert (
        status,
        f"of {len(untrained)} patients who did not train" in said,
        "needs 37 malignant" in said,
    ) == (0, True, True)
    assert (site / "ledger.jsonl").read_bytes() == ledger

    own, told = predict("--site", site)
    assert told and own != plain
    assert {own[image]["prediction"] for image, label in untrained.items() if label == "malignant"} == {
        "malignant"
    }
    overruled, _ = predict("--site", site, "--threshold", 1)
    assert {row["prediction"] for row in overruled.values()} == {"benign"}
    assert [row["probability"] for row in overruled.values()] == [row["probability"] for row in own.values()]
    assert cli("site", "calibrate", site, unbroken, "--reset")[0] == 0
    assert predict("--site", site) == (plain, False)
