"""Tables, names and masks. No image is decoded here, so the files are empty."""

import csv
import io

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedward.config.site_settings import SiteConfig
from fedward.errors import InputError
from fedward.intake.images.decoding import Decoded
from fedward.intake.labels import sheets
from fedward.intake.labels.labelling import label_export
from fedward.intake.labels.masks import pair_masks
from fedward.intake.listing import scan_export
from support.exports import CLASSES

FILES = ["scans/a.png", "scans/b.png"]
CLEAN = {"scans/a.png": (["benign"], ["007"]), "scans/b.png": (["malignant"], ["7"])}


@pytest.fixture
def label(tmp_path):
    def run(table=None, files=FILES, name="labels.csv", **options):
        for path in files:
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).touch()
        if isinstance(table, list):
            workbook = openpyxl.Workbook()
            workbook.active.append(["About this export"])
            sheet = workbook.create_sheet("Cases")
            for row in table:
                sheet.append(row)
            workbook.save(tmp_path / name)
        elif table is not None:
            (tmp_path / name).write_bytes(table.encode() if isinstance(table, str) else table)
        config = SiteConfig(data=tmp_path, classes=CLASSES, **options)
        return label_export(
            scan_export(tmp_path), config, tmp_path, lambda paths: dict.fromkeys(paths, Decoded())
        )

    return run


def masks_of(item):
    return [outline.path for outline in item.masks]


def facts(labelling):
    return {path: (item.labels, item.patients) for path, item in labelling.items.items()}


@pytest.mark.parametrize(
    "table",
    [
        "file,label,patient\na.png,benign,007\nb.png,malignant,7\n",
        "\ufeffFile;Label;Patient ID;\r\na;Benign.;007;\r\n;;;\r\nB.PNG; MALIGNANT ;7;\r\n",
        "MRN\tresult\tpath\r007\tbenign\tscans\\a.png\r7\tmalignant\tD:\\export\\scans\\b.jpg",
        "Export of 3 May, ward 2\nRows;2\n\nfile;label;patient\na.png;benign;007\nb.png;malignant;7\n",
        "sep=;\nImage;;Clinic\nfile;label;patient\na.png;benign;007\nfile;label;patient\nb.png;malignant;7",
        'Datei,Befund,Patienten-Nr.,Notiz\n"a.png","benign","007","x, y\nz"\nb.png,malignant,7,\n',
        "file,label,patient,patient age,copy\nold/a.png,benign,007,50,a\nold/b.png,malignant,7,50,b\n",
    ],
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(label, table):
    labelling = label(table)
    assert facts(labelling) == CLEAN and not labelling.unmatched_rows


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    separator=st.sampled_from(",;\t|"),
    notes=st.lists(st.text(st.sampled_from('xyz,;\t|"é '), max_size=12), min_size=2, max_size=2),
    order=st.permutations(range(4)),
)
def test_no_note_or_column_order_changes_the_reading(tmp_path_factory, separator, notes, order):
    rows = [
        ["file", "label", "patient", "note"],
        ["a", "benign", "007", notes[0]],
        ["b", "malignant", "7", notes[1]],
    ]
    rows = [[row[at] for at in order] for row in rows]
    text, path = io.StringIO(), tmp_path_factory.mktemp("table") / "labels.csv"
    csv.writer(text, delimiter=separator).writerows(rows)
    path.write_text(text.getvalue(), "utf-8")
    (sheet,) = sheets.read_sheets(path, encoding="utf-8")
    assert [row.cell(order.index(2)) for row in sheet.rows] == ["patient", "007", "7"]


def test_a_table_needs_no_header(label):
    assert label("a.png,benign\nb.png,malignant\n").items["scans/a.png"].labels == ["benign"]


def test_a_workbook_keeps_the_zeros_that_its_cells_show(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append([7, 7.0, "007"])
    workbook.active["A1"].number_format = "00000"
    workbook.save(tmp_path / "a.xlsx")
    assert sheets.read_sheets(tmp_path / "a.xlsx", encoding="utf-8")[0].rows[0].cells == ["00007", "7", "007"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("file,reader,biopsy\na,benign,malignant\nb,benign,benign", "'reader', 'biopsy'.*--label-column"),
        ("left,right,label\na,b,benign\nb,a,malignant", "'left', 'right'.*--image-column"),
        ("file,label,mrn,subject\na,benign,1,5\nb,malignant,2,5", "'mrn', 'subject'.*--patient-column"),
        ("file,label\na,B\nb,M", "Column 'label' has 'B', 'M'.*label_map"),
        ('file,label\na,"benign\nb,malignant\n', "line 2 .*quotation marks"),
    ],
)
def test_an_unclear_table_stops_with_the_cause(label, table, message):
    with pytest.raises(InputError, match=message):
        label(table)


def test_settings_resolve_an_unclear_table(label):
    table = "file,reader,biopsy,âge\na,1,bénin,50\nb,0,1.0,61".encode("cp1252")
    words = {"Bénin": "benign", 1: "malignant"}
    labelling = label(table, label_column="Biopsy", label_map=words, encoding="cp1252", subgroups=["âge"])
    assert [(it.labels, it.subgroups) for it in labelling.items.values()] == [
        (["benign"], {"âge": "50"}),
        (["malignant"], {"âge": "61"}),
    ]


def test_a_wrong_column_name_gets_the_real_ones(label):
    with pytest.raises(InputError, match=r"no column named 'dx'.*'file', 'label'"):
        label("file,label\na,benign", label_column="dx")


def test_two_possible_tables_are_named(label):
    label("file,label\na,benign", name="one.csv")
    with pytest.raises(InputError, match=r"'one\.csv', 'two\.csv'.*--labels"):
        label("file,diagnosis\nb,benign", name="two.csv")


def test_a_table_past_the_limit_is_refused(label, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_TABLE_BYTES", 10)
    with pytest.raises(InputError, match="past the limit of 10 bytes"):
        label("file,label\na,benign")


def test_unmatched_rows_are_listed_and_never_label_a_namesake(label):
    table = "file,label\np1/IM1.png,benign\np3/IM2.png,malignant\nIM1,benign\ngone.png,benign\np2/IM2,benign"
    labelling = label(table, ["p1/IM1.png", "p2/IM1.png", "p2/IM2.png"])
    assert [it.labels for it in labelling.items.values()] == [["benign"], [], ["benign"]]
    assert labelling.unmatched_rows == [
        ("row 3", "p3/IM2.png", "names no image"),
        ("row 4", "IM1", "fits 2 files; add the folder to its name"),
        ("row 5", "gone.png", "names no image"),
    ]


def test_class_folders_are_found_at_any_depth_and_a_table_may_add_only_patients(label):
    files = ["x/Benign/p1/a.png", "x/MALIGNANT/b.png", "x/normal/c.png", "d.png"]
    assert list(facts(label("file,patient\na,1\nb,unknown", files)).values()) == [
        ([], []),
        (["benign"], ["1"]),
        (["malignant"], []),
        (["normal"], []),
    ]


def test_a_row_overrules_a_class_folder_only_if_its_column_was_named(label):
    table, files = "file,label\na,malignant", ["benign/a.png"]
    assert label(table, files).items["benign/a.png"].labels == ["malignant", "benign"]
    labelling = label(table, files, label_column="label")
    assert labelling.items["benign/a.png"].labels == ["malignant"] and labelling.overruled == ["benign/a.png"]


NUMBERED = [f"{number}.png" for number in range(1, 41)]


def forty(header, row):
    return "\n".join([header, *(row(n, CLASSES[n % 2]) for n in range(1, 41))])


def mistaken(n, truth):
    return "malignant" if n % 10 == 0 else truth


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            forty(
                "file,Pathology,Radiologist impression",
                lambda n, c: f"{n}.png,{'FA' if c == 'benign' else 'IDC'},{mistaken(n, c)}",
            ),
            "truth may be in 'Pathology'.*--label-column",
        ),
        (
            forty("file,Histology,Reading", lambda n, c: f"{n}.png,report {n},{c}"),
            "truth may be in 'Histology'",
        ),
        (
            forty(
                "file,Wynik,Ocena", lambda n, c: f"{n}.png,{'ł' if c == 'benign' else 'z'},{mistaken(n, c)}"
            ),
            "truth may be in 'Wynik'",
        ),
        (
            forty("file,label,biopsy", lambda n, c: f"{n}.png,{c},{'malignant' if n < 5 else ''}"),
            "truth may be in 'biopsy'",
        ),
        (forty("Image,Type,Diagnosis", lambda n, c: f"{n},{mistaken(n, c)},{c}"), "'Type', 'Diagnosis'"),
        (
            forty("file,patient,Impression", lambda n, c: f"{n}.png,{n},{c}"),
            "'Impression' seems to hold an opinion",
        ),
        (
            forty("patient_id,label", lambda n, c: f"{n},{c}"),
            "'patient_id' may fit the files by chance.*--image-column",
        ),
        (forty("age,label", lambda n, c: f"{n + 20},{c}"), "--image-column"),
        (forty("id,label", lambda n, c: f"{n + 1},{c}"), "--image-column"),
        (
            forty("annotation_id,choice,image", lambda n, c: f"{n},{c},/data/upload/ab12-x{41 - n}.png"),
            "'image' names no file.*--image-column",
        ),
        (
            forty("file,label,patient", lambda n, c: f"{n}.png,{c},{'out' if n % 4 else 'in'}patient"),
            "--patient-column",
        ),
        (
            forty("file,label,Pt,CaseID", lambda n, c: f"{n}.png,{c},ward {n // 9},{n // 3}"),
            "--patient-column",
        ),
    ],
)
def test_a_column_is_not_chosen_while_another_reading_is_possible(label, table, message):
    with pytest.raises(InputError, match=message):
        label(table, NUMBERED)


@pytest.mark.parametrize(
    ("header", "more"),
    [
        ("image,label,patient,row", lambda n, c: n % 7),
        ("id,label,patient,scanner", lambda n, c: "AB"[n % 3 == 0]),
        ("file,label,patient,Histology", lambda n, c: "FA" if c == "benign" else "IDC"),
        ("file,Pathology,patient,Biopsy date", lambda n, c: f"2024-01-0{1 + n % 3}"),
        ("file,label,CaseID,pT", lambda n, c: f"T{n % 3}"),
        ("file,label,CaseID,PT", lambda n, c: f"{n % 3}"),
        ("file,label,Patient ID,Case No", lambda n, c: f"c{n}"),
    ],
)
def test_a_table_with_one_reading_needs_no_option(label, header, more):
    labelling = label(forty(header, lambda n, c: f"{n},{c},p{n // 2},{more(n, c)}"), NUMBERED)
    assert facts(labelling) == {f"{n}.png": ([CLASSES[n % 2]], [f"p{n // 2}"]) for n in range(1, 41)}


@pytest.mark.parametrize(
    "cell", ['""""', "''", "〃", "ditto", "s.o.", "#REF!", "#BEZUG!", "#####", "1.23450E+11", '"1,2E+11"']
)
def test_a_cell_that_has_lost_its_patient_id_stops_the_check(label, cell):
    with pytest.raises(InputError, match=r"row 3 has .* for a patient id"):
        label(f"file,label,patient\na,benign,17\nb,benign,{cell}")


def test_predictions_left_in_an_export_are_not_its_labels(label):
    table = "image,probability,prediction,error,unfamiliar\nbenign/a.png,0.9,malignant,,no"
    assert label(table, ["benign/a.png"], name="predictions.csv").items["benign/a.png"].labels == ["benign"]


def test_a_short_second_table_is_not_passed_over(label):
    label(forty("file,label", lambda n, c: f"{n}.png,{c}"), NUMBERED)
    labelling = label("file,label\n2.png,malignant", NUMBERED, name="corrections.csv")
    assert labelling.items["2.png"].labels == ["malignant", "benign"]


@pytest.mark.parametrize(("pattern", "patient"), [(r"^(\d+)_", "012"), (r"benign/([^/]+)/", "ward")])
def test_a_pattern_finds_the_patient_in_the_name_or_the_path(label, pattern, patient):
    (item,) = label(files=["benign/ward/012_a.png"], patient_pattern=pattern).items.values()
    assert item.patients == [patient]


def test_a_pattern_that_fits_nothing_is_an_error(label):
    with pytest.raises(InputError, match="fits no file name"):
        label(files=["benign/a.png"], patient_pattern=r"\d+")


def test_udiat_layout(label):
    files = [f"{folder}/00000{number}.png" for folder in ("original", "GT") for number in (1, 2)]
    rows = [["Image", "Type", "Diagnosis"], [1, "Benign", "CYST"], [2, "Malignant", "IDC"]]
    labelling = label(rows, files, "DatasetB.xlsx")
    assert [(it.path, it.labels, masks_of(it)) for it in labelling.items.values()] == [
        ("original/000001.png", ["benign"], ["GT/000001.png"]),
        ("original/000002.png", ["malignant"], ["GT/000002.png"]),
    ]


def test_bus_bra_layout_with_its_fold_tables(label):
    files = [
        "Images/bus_0001-l.png",
        "Images/bus_0001-r.png",
        "Masks/mask_0001-l.png",
        "Masks/mask_0001-r.png",
    ]
    label("ID,Pathology,kFold\nbus_0001-l,benign,1\nbus_0001-r,malignant,1", files, "5-fold-cv.csv")
    table = "ID,Case,Histology,Pathology\nbus_0001-l,1,cyst,benign\nbus_0001-r,1,carcinoma,malignant"
    assert [
        (it.labels, it.patients, masks_of(it)) for it in label(table, files, "bus_data.csv").items.values()
    ] == [
        (["benign"], ["1"], [files[2]]),
        (["malignant"], ["1"], [files[3]]),
    ]


def test_a_mask_column_names_masks_of_any_name(label):
    labelling = label("file,label,mask\na,benign,roi1.png&roi2.png", ["a.png", "roi1.png", "roi2.png"])
    assert [(it.path, masks_of(it)) for it in labelling.items.values()] == [
        ("a.png", ["roi1.png", "roi2.png"])
    ]


def test_masks_pair_with_the_nearest_image_of_their_name():
    expected = {
        "b/x (1)_mask.png": "b/x (1).png",
        "b/x (1)_mask_1.png": "b/x (1).png",
        "b/x (1)_other2.png": "b/x (1).png",
        "c/x (1)_mask.png": None,
        "train/masks/1.png": "train/images/1.jpg",
        "test/masks/1.png": "test/images/1.jpg",
        "masks/benign/2.png": "images/benign/2.png",
        "masks/1.png": None,
    }
    images = ["b/x (1).png", "b/big_tumor.png", "train/images/1.jpg", "test/images/1.jpg"]
    assert pair_masks([*expected, *images, "images/benign/2.png", "images/malignant/2.png"]) == expected
