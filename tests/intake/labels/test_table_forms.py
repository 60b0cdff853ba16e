"""The forms that a table with a row for each file comes in."""

import pytest

from fedward.errors import InputError
from fedward.intake.labels import workbook_cache
from fedward.intake.labels.sheets import read_sheets
from support.exports import labelled, outcomes, save_workbook

CHEST = ("normal", "pneumonia")


@pytest.mark.parametrize(
    ("files", "tables"),
    [
        (
            ["x/a.png", "x/b.png"],
            {"train.csv": "file,label\na,benign", "test.csv": "Label;File\nmalignant;b"},
        ),
        (
            ["01/a.png", "02/a.png"],
            {"01/list.csv": "file,label\na,benign", "02/list.csv": "file,label\na,malignant"},
        ),
        (
            ["test-image/0.png", "train-image/0.png"],
            {"label4test.csv": "0.png,benign", "label4train.csv": "0.png,malignant"},
        ),
        (
            ["2025-01/a.png", "2025-02/a.png"],
            {"t/2025-01.csv": "file,label\na,benign", "t/2025-02.csv": "file,label\na,malignant"},
        ),
    ],
)
def test_tables_with_the_same_columns_are_all_used_each_for_its_own_folder(tmp_path, files, tables):
    assert list(outcomes(labelled(tmp_path, files, tables)).values()) == ["benign", "malignant"]


def test_a_row_whose_file_is_missing_does_not_label_another_months(tmp_path):
    tables = {
        "jan/list.csv": "file,label\na,benign\nb,benign\nc,benign",
        "feb/list.csv": "file,label\na,malignant",
    }
    labelling = labelled(tmp_path, ["jan/a.png", "jan/b.png", "feb/a.png", "feb/c.png"], tables)
    assert outcomes(labelling)["feb/c.png"] == ""
    assert labelling.unmatched_rows == [("row 4 of jan/list.csv", "c", "names no image")]


def test_a_merged_cell_counts_for_each_of_its_rows_and_a_merged_title_for_none(tmp_path):
    rows = [
        ["Clinic"],
        ["Patient", "Diagnosis", "Image"],
        ["P1", "benign", "a"],
        [None, None, "b"],
        [None, None, "c"],
    ]
    save_workbook(tmp_path / "list.xlsx", rows, ["A1:C1", "A3:A4", "B3:B5"])
    assert [row.cells for row in read_sheets(tmp_path / "list.xlsx", encoding=None)[0].rows] == [
        *rows[:3],
        ["P1", "benign", "b"],
        ["", "benign", "c"],
    ]


def test_a_workbook_is_read_again_only_when_it_changes_and_its_old_rows_leave_the_cache(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(workbook_cache, "SMALLEST_KEPT", 0)

    def cells():
        return (
            workbook_cache.read_all_sheets([tmp_path / "list.xlsx"], tmp_path, encoding=None)[0][0]
            .rows[0]
            .cells
        )

    for patient in ("withdrawn", "P2"):
        save_workbook(tmp_path / "list.xlsx", [[patient, "benign"]])
        assert cells() == [patient, "benign"]
    monkeypatch.delattr(workbook_cache, "read_sheets")
    assert cells() == ["P2", "benign"] and "withdrawn" not in (tmp_path / "cache/workbooks.json").read_text()


def test_an_empty_patient_cell_is_filled_from_the_header_or_else_sets_its_image_aside(tmp_path):
    files = {"a.dcm": {"patient": "H1"}, "b.dcm": {"patient": "H1"}, "c.dcm": {}, "d.dcm": {}}
    table = "file,label,patient\na,benign,P1\nb,benign,\nc,benign,\nd,benign,unknown"
    labelling = labelled(tmp_path, files, {"list.csv": table})
    assert labelling.items["b.dcm"].patients == ["P1"]
    assert list(outcomes(labelling).values()) == ["benign", "benign", "no patient id in its row", "benign"]


@pytest.mark.parametrize(
    ("cells", "label"),
    [
        (["Effusion|Pneumonia"], "pneumonia"),
        (["\"['edema', 'pneumonia']\""], "pneumonia"),
        (["Pneumonia", "Cardiomegaly", "Pneumonia"], "pneumonia"),
        (["Edema|Mass"], "Edema|Mass"),
        (['"pneumonia, ruled out"'], "pneumonia, ruled out"),
        (["No Finding|Pneumonia"], "normal and pneumonia"),
        (["No Finding", "Mass"], "normal and Mass"),
    ],
)
def test_another_finding_contradicts_a_normal_film_but_not_a_pneumonia(tmp_path, cells, label):
    table = "file,finding\nb,No Finding\n" + "".join(f"a,{cell}\n" for cell in cells)
    labelling = labelled(
        tmp_path, ["a.png", "b.png"], {"list.csv": table}, classes=CHEST, label_map={"No Finding": "normal"}
    )
    assert outcomes(labelling)["a.png"] == label


def test_a_column_for_each_class(tmp_path):
    table = "Path,No Finding,Edema,Pneumonia\na,1.0,,\nb,,1.0,1.0\nc,,1.0,0.0\nd,,,-1.0\ne,1,0,1\nTotal,2,2,1"
    files = [f"{name}.png" for name in "abcde"]
    labelling = labelled(
        tmp_path, files, {"list.csv": table}, classes=CHEST, label_map={"No Finding": "normal"}
    )
    assert list(outcomes(labelling).values()) == [
        "normal",
        "pneumonia",
        "",
        "uncertain pneumonia",
        "normal and pneumonia",
    ]


@pytest.mark.parametrize(
    ("file", "cell"),
    [
        ("2.png", "/data/upload/1/0a1b2c3d-2.png"),
        ("scan (2).png", "/data/upload/1/0a1b2c3d-scan_2.png"),
        ("my scans/2.png", "/data/local-files/?d=my%20scans/2.png"),
    ],
)
def test_label_studios_names_find_their_files_and_its_task_numbers_do_not(tmp_path, file, cell):
    found = outcomes(
        labelled(tmp_path, ["1.png", file], {"project.csv": f"id,choice,image\n1,Malignant,{cell}"})
    )
    assert found == {"1.png": "", file: "malignant"}


def test_a_filter_keeps_the_rows_with_any_of_its_values(tmp_path):
    files, tables = (
        ["a.png", "b.png", "c.png"],
        {"list.csv": "file,view,label\na,PA,benign\nb,L,benign\nc,ap,malignant"},
    )
    found = outcomes(labelled(tmp_path, files, tables, where={"View": ["PA", "AP"]}))
    assert list(found.values()) == ["benign", "left out by a filter: its View is 'L'", "malignant"]
    with pytest.raises(InputError, match=r"keeps nothing: 'view' is never 'frontal'. It has 'PA', 'L', 'ap'"):
        labelled(tmp_path, files, tables, where={"view": "frontal"})
    with pytest.raises(InputError, match="'veiw' is no column"):
        labelled(tmp_path, files, tables, where={"veiw": "PA"})


@pytest.mark.parametrize(
    ("encoding", "header", "word"),
    [
        ("cp1250", "Plik;Rozpoznanie", "złośliwy"),
        ("cp1252", "Nº de imagen;Diagnóstico", "lesión maligna"),
        ("cp1251", "Файл;Диагноз", "злокачественная"),
        ("cp932", "ファイル;診断", "悪性"),
        ("utf-16", "Datei;Befund", "bösartig"),
        ("utf-8-sig", "Datei;Befund", "bösartig"),
    ],
)
def test_excels_encodings_open_without_an_option(tmp_path, encoding, header, word):
    table = "\r\n".join([header, *(f"scan{n}.png;{word}" for n in range(9))]).encode(encoding)
    labelling = labelled(tmp_path, ["scan1.png"], {"list.csv": table}, label_map={word: "malignant"})
    assert outcomes(labelling) == {"scan1.png": "malignant"}


def test_a_named_encoding_overrules_the_one_that_is_found(tmp_path):
    tables, words = {"list.csv": "file,label\na,bösartig".encode("cp850")}, {"bösartig": "malignant"}
    assert outcomes(labelled(tmp_path, ["a.png"], tables, label_map=words, encoding="cp850")) == {
        "a.png": "malignant"
    }
    with pytest.raises(InputError, match=r"not utf-8 text.*--encoding"):
        labelled(tmp_path, ["a.png"], tables, encoding="utf-8")
