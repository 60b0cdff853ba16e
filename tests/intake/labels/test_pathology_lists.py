"""Rows that name an exam or a patient, and no file."""

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedward.errors import InputError
from fedward.intake.labels.dates import read_dates
from support.exports import CLASSES, labelled, outcomes


@pytest.fixture
def join(tmp_path):
    def run(table, files, **settings):
        return labelled(tmp_path, files, {"list.csv": table}, **settings)

    return run


def labels(labelling):
    return list(outcomes(labelling).values())


EXAMS = {
    "1.dcm": {"patient": "007", "accession": "A100", "study": "1.2.1"},
    "2.dcm": {"patient": "007", "accession": "A101", "study": "1.2.2"},
    "3.dcm": {"patient": "008", "accession": "A102", "study": "1.2.3"},
}


@pytest.mark.parametrize(
    "table",
    [
        "Accession,Pathology\nA100,benign\nA101,malignant",
        "Biopsias\n\nNHC;Nº de acceso;Edad;Diagnóstico\n7;a100;1;benign\n7;a101;2;malignant",
        "Study UID,Accession No,label\n1.2.1,A100,benign\n1.2.2,A101,malignant",
        "Auftrag,Nr,Befund\nA100,2,benign\nA101,1,malignant",
        "A100,benign\nA101,malignant",
    ],
)
def test_a_row_labels_its_exam_and_no_other_of_that_patient(join, table):
    labelling = join(table, EXAMS)
    assert labels(labelling) == ["benign", "malignant", ""]
    assert labelling.items["1.dcm"].patients in ([], ["007"])


def test_a_laboratorys_own_accession_numbers_leave_the_join_to_the_patient(join):
    labelling = join("Accession,MRN,Pathology\nS25-1,007,benign\nS25-2,008,malignant", EXAMS)
    assert labels(labelling) == ["benign", "benign", "malignant"]
    assert [it.exam for it in labelling.items.values()] == ["A100", "A101", "A102"]
    assert labelling.idle_exam_column == "Accession"


def test_an_id_whose_digits_a_spreadsheet_has_grouped_finds_its_exam(join):
    files = {"x.dcm": {"accession": "20240011"}}
    assert labels(join("Accession;label\n20.240.011;benign", files)) == ["benign"]


def test_a_row_without_an_accession_goes_by_its_patient(join):
    assert labels(join("Accession,MRN,Pathology\nA100,007,benign\n,008,malignant", EXAMS)) == [
        "benign",
        "",
        "malignant",
    ]


def test_a_row_that_gives_an_exam_to_another_patient_is_not_followed(join):
    found = labels(join("Accession,MRN,Pathology\nA100,007,benign\nA102,007,malignant", EXAMS))
    assert found == ["benign", "", "no certain row: row 3 has its exam, but another patient"]


def test_zeros_are_restored_only_where_one_id_fits(join):
    files = {f"{id}.x.dcm": {"patient": id} for id in ("007", "07", "009", "12")}
    assert labels(join("MRN,label\n7,benign\n9,malignant\n12,benign", files)) == [
        "",
        "malignant",
        "",
        "benign",
    ]


def test_an_id_from_two_issuers_takes_no_row(join):
    files = {f"{name}.dcm": {"patient": "P1", "issuer": name} for name in ("north", "south")}
    assert all("two issuers" in it for it in labels(join("MRN,label\nP1,benign", files)))


SIDES = {
    f"{name}.dcm": {"patient": "P1", "side": side}
    for name, side in (("a", "left"), ("b", "right"), ("c", ""))
}


@pytest.mark.parametrize(
    ("header", "left", "right"),
    [
        ("Side", "L", "R"),
        ("Lado", "Izq.", "Der"),
        ("Laterality", "LEFT", "Right"),
        ("Specimen", "Left breast 2:00 core", "Rt breast"),
        ("Pierś", "L", "P"),
    ],
)
def test_each_side_takes_its_own_row_and_an_unknown_side_takes_neither(join, header, left, right):
    found = labels(join(f"MRN,{header},label\nP1,{left},benign\nP1,{right},malignant", SIDES))
    assert found[:2] == ["benign", "malignant"] and "does not say which side" in found[2]


def test_the_other_breast_does_not_take_the_label_of_the_one_that_was_biopsied(join):
    found = labels(join("MRN,Side,label\nP1,L,malignant", SIDES))
    assert (
        found[0] == "malignant" and "only the other has a row" in found[1] and "was scanned too" in found[2]
    )


def test_a_side_that_is_not_understood_labels_nothing(join):
    assert all("'kiri' for a side" in it for it in labels(join("MRN,Side,label\nP1,kiri,benign", SIDES)))


def test_a_row_with_no_id_casts_doubt_on_the_patient_above(join):
    """This is what a merged cell becomes in a CSV file."""
    files = {"c.dcm": {"patient": "P1"}, "d.dcm": {"patient": "P2"}}
    found = labels(join("MRN,Side,label\nP1,L,benign\n,R,malignant\nP2,L,benign", files))
    assert found == ["no certain row: row 3 has no id, and may give it another label", "benign"]


def test_an_unmapped_diagnosis_is_not_explained_away_by_another_row(join):
    found = labels(join("MRN,label\nP1,malignant\nP1,papilloma", {"c.dcm": {"patient": "P1"}}))
    assert found == ["malignant and papilloma"]


VISITS = {f"{day}.dcm": {"patient": "P1", "date": day} for day in ("20200302", "20240110", "20240301")}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2024-01-10", "2024-03-15 00:00:00"),
        ("12/01/2024", "15/03/2024"),
        ("1/12/24", "3/15/24"),
        ("12.01.2024", "05.03.2024"),
        ("20240112", "20240305"),
        ("12 Jan 2024", "5-Mar-24"),
        ("45303", "45360"),
    ],
)
def test_a_row_labels_the_exam_that_led_to_it(join, first, second):
    table = (
        f"MRN,Date of birth,Biopsy date,label\nP1,1970-01-01,{first},benign\nP1,1970-01-01,{second},malignant"
    )
    found = labels(join(table, VISITS))
    assert "no row dated on the exam's day or up to 90 days later" in found[0]
    assert found[1:] == ["benign", "malignant"]


def test_a_date_that_reads_two_ways_stops_the_check_until_the_order_is_given(join):
    table = "MRN,Date,label\nP1,02/03/2024,benign"
    with pytest.raises(InputError, match=r"row 2 has '02/03/2024'.*--date-order dmy"):
        join(table, VISITS)
    assert [labels(join(table, VISITS, date_order=it))[2][:6] for it in ("dmy", "mdy")] == [
        "benign",
        "no row",
    ]
    assert labels(join(table, VISITS, date_column="none")) == ["benign"] * 3


@given(
    st.lists(st.dates(date(1990, 1, 1), date(2040, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(
        ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y-%m-%d", "%Y/%m/%d", "%d-%b-%Y", "%m/%d/%y %H:%M"]
    ),
)
def test_a_column_of_dates_is_read_rightly_whenever_one_day_shows_the_order(days, form):
    written = {day.strftime(form): day for day in [*days, date(2024, 1, 31)]}
    assert read_dates(written, None) == written


def test_folder_names_give_patient_date_and_side(join):
    files = [
        "2025-06-01 export/P1/2024-01-10/left/1.png",
        "2025-06-01 export/P1/2024-01-10/R/1.png",
        "2025-06-01 export/P2/1.png",
    ]
    table = (
        "Patient,Date,Side,label\nP1,2024-01-12,L,benign\nP1,2024-01-12,R,malignant\nP2,2023-01-01,L,benign"
    )
    items = join(table, files).items
    assert [(items[it].labels, items[it].patients, items[it].side) for it in files] == [
        (["benign"], ["P1"], "left"),
        (["malignant"], ["P1"], "right"),
        (["benign"], ["P2"], ""),
    ]


def test_an_exams_folder_name_may_recur_under_each_patient(join):
    files = [f"{patient}/{exam}/x.png" for patient in ("P1", "P2") for exam in ("ST1", "ST2")]
    table = "Patient,Study,label\nP1,ST1,benign\nP1,ST2,malignant\nP2,ST1,malignant"
    assert labels(join(table, files)) == ["benign", "malignant", "malignant", ""]


def test_a_series_folder_is_not_taken_for_the_patient_of_that_number(join):
    files = [f"{patient}/1/x.png" for patient in range(2, 9)]
    found = labels(join("Patient,label\n1,malignant\n2,benign", files))
    assert found[0] == "benign" and "malignant" not in found


def test_a_pattern_picks_the_id_out_of_a_name(join):
    files = ["DOE_0042_L_1.png", "DOE_0042_R_1.png"]
    table = "MRN,Side,label\n42,left,benign\n42,right,malignant"
    assert labels(join(table, files, patient_pattern=r"_(\d+)_")) == ["benign", "malignant"]


def test_an_initial_or_a_probes_name_is_no_side(join):
    files = {path: {"patient": "P1"} for path in ("DOE JANE L/1.dcm", "DX/L12.dcm")}
    found = labels(join("MRN,Side,label\nP1,L,benign\nP1,R,malignant", files))
    assert all("does not say which side" in it for it in found)


def test_a_study_id_may_be_the_patients_pseudonym(join):
    labelling = join("Study ID,label\nP-1,benign\nP-2,malignant", {"P-1/x.dcm": {"patient": "P-1"}})
    assert (labels(labelling), labelling.choices["Patients"]) == (["benign"], "column 'Study ID'")
    assert labelling.choices["Images"].startswith("by patient")


def test_a_failed_join_names_the_table_the_keys_and_an_example_from_each_side(join):
    with pytest.raises(InputError) as error:
        join("Accession,MRN,Pathology\nS25-1,H-7,benign\nS25-2,H-8,malignant", EXAMS)
    for words in (
        "list.csv",
        "'Accession' has 'S25-1'; an image has 'A100'",
        "'MRN' has 'H-7'; an image has '007'",
    ):
        assert words in str(error.value)


def test_a_table_of_files_whose_names_fail_is_not_joined_by_patient(join):
    with pytest.raises(InputError, match=r"'file' has 'old\.png'; an image has '1\.dcm'"):
        join("file,MRN,label\nold.png,007,benign", EXAMS)


def test_a_patients_mammograms_are_not_trained_on_with_their_ultrasound(join):
    files = {
        f"{kind}.dcm": {"patient": "P1", "modality": kind, "from_scanner": True, "fields": {"Modality": kind}}
        for kind in ("MG", "US")
    }
    with pytest.raises(InputError, match=r"1 MG, 1 US.*--where Modality="):
        join("MRN,label\nP1,benign", files)
    found = labels(join("MRN,label\nP1,benign", files, where={"modality": "US"}))
    assert found == ["left out by a filter: its modality is 'MG'", "benign"]


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.sampled_from("LR"), st.sampled_from(CLASSES)), min_size=1, max_size=6
    )
)
def test_an_image_gets_a_class_only_if_all_the_rows_that_could_be_its_own_agree(tmp_path_factory, rows):
    sides = {"L": "left", "R": "right", "": ""}
    files = {
        f"{n}-{word}x.dcm": {"patient": f"P{n}", "side": word} for n in range(3) for word in sides.values()
    }
    table = "MRN,Side,label\n" + "".join(f"P{n},{side},{label}\n" for n, side, label in rows)
    for path, found in outcomes(
        labelled(tmp_path_factory.mktemp("list"), files, {"list.csv": table})
    ).items():
        own = files[path]
        possible = {
            label for n, side, label in rows if f"P{n}" == own["patient"] and own["side"] in (sides[side], "")
        }
        assert found not in CLASSES or possible == {found}
        assert found in CLASSES or len(possible) != 1 or not own["side"]
