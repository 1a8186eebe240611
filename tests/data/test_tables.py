"""One table, saved in many ways, gives the same cases."""

import io

import openpyxl
import pandas as pd
import pytest

from lesion.errors import LesionError
from tests.data.files import by_image, lay_out, put, read

CLEAN = (
    "image_id,patient_id,diagnosis,age,sex,site,note\n"
    '007,P1,melanoma,55.5,female,back,"dark, uneven"\n'
    "008,P1,nevus,55.5,female,face,\n"
    "9,P2,Névus bleu,,male,unknown,seen twice\n"
)
EXPECTED = [
    ["007", "007.jpg", "MEL", 55.5, "female", "back", "P1"],
    ["008", "008.jpg", "NV", 55.5, "female", "face", "P1"],
    ["9", "9.jpg", "Névus bleu", None, "male", None, "P2"],
]
FRAME = pd.read_csv(io.StringIO(CLEAN), dtype={"image_id": str})
HEADER, BODY = CLEAN.split("\n", 1)


def workbook(**sheets):
    stream = io.BytesIO()
    with pd.ExcelWriter(stream) as book:
        for name, frame in sheets.items():
            frame.to_excel(book, sheet_name=name, index=False, startrow=2, startcol=1)
    return stream.getvalue()


SAVED = {
    "clean.csv": CLEAN,
    "semicolons.csv": FRAME.to_csv(index=False, sep=";", decimal=","),
    "tabs.tsv": FRAME.to_csv(index=False, sep="\t"),
    "HAM10000_metadata": CLEAN,
    "mark.csv": CLEAN.encode("utf-8-sig"),
    "windows.csv": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "unicode.csv": CLEAN.encode("utf-16"),
    "case.CSV": HEADER.upper().replace("_", " ") + "\n" + BODY.replace("melanoma", "MELANOMA").replace("female", "F"),
    "blank.csv": "\n,,,\n" + CLEAN.replace("\n", "\n\n,,,,,,\n"),
    "title.csv": "Image\nExported on,2 May\n\n" + CLEAN,
    "hint.csv": "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
    "footer.csv": CLEAN + "\nThree rows in all\n",
    "total.csv": CLEAN + "Total,,,111\n",
    "accents.csv": CLEAN.replace("é", "e\u0301"),
    "row names.csv": CLEAN.replace("image_id", ""),
    "spaces.csv": CLEAN.replace(",P", " , P").replace("image_id,", " image_id , "),
    "index.csv": FRAME.to_csv(),
    "protected.csv": CLEAN.replace("007", '="007"'),
    "twice.csv": CLEAN + CLEAN,
    "unnamed.csv": CLEAN.replace("image_id", "Aufnahme"),
    "table.parquet": FRAME.to_parquet(),
    "book.xlsx": workbook(notes=pd.DataFrame({"read me": ["hello"]}), cases=FRAME),
}


@pytest.fixture
def folder(tmp_path):
    return lay_out(tmp_path, "007.jpg", "008.jpg", "9.jpg")


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_cases(folder, name):
    put(folder / name, SAVED[name])
    cases = read(folder)
    assert cases[["bad_input", "bad_truth"]].isna().all(axis=None)
    cases = cases.assign(path=cases["path"].str.removeprefix(f"{folder}/"))
    seen = cases[["image", "path", "label", "age", "sex", "site", "patient"]].astype(object)
    assert seen.where(seen.notna(), None).to_numpy().tolist() == EXPECTED


def test_a_cell_merged_down_belongs_to_each_of_its_rows(folder):
    book = openpyxl.load_workbook(io.BytesIO(workbook(cases=FRAME)))
    book.active.merge_cells("C4:C5")
    book.save(folder / "a.xlsx")
    assert by_image(read(folder), "patient") == {"007": "P1", "008": "P1", "9": "P2"}


def test_another_script_needs_its_encoding_named(folder):
    put(folder / "a.csv", "image,dx\n007,меланома\n".encode("cp1251"))
    assert by_image(read(folder, encoding="cp1251"), "label") == {"007": "меланома"}


def test_a_faulty_cell_spoils_its_own_row_and_names_it(folder):
    put(folder / "a.csv", "Title\nimage,dx,age,sex\n007,mel,fifty,f\n\n008,nv,3,2\n9,nv,dark, uneven,m\n,nv,4,m\n")
    faults = by_image(read(folder), "bad_input")
    assert faults["007"] == 'a.csv row 3: age "fifty" is not a number. Write it in years, or leave it empty.'
    assert faults["008"].startswith('a.csv row 5: sex "2"')
    assert "more cells than the header" in faults["9"]
    assert faults["a.csv row 7"].endswith("it names no image.")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "image,dx\n", "lists no images"),
        ("a.csv", "colour,dx\nred,mel\n", "--image-column"),
        ("a.csv", 'image,dx\n007,"mel\n008,nv\n', "cannot be read as a table"),
        ("a.csv", "image,dx,dx\n007,mel,nv\n", 'two columns named "dx"'),
        ("a.xlsx", "no workbook", "cannot be read as a table"),
        ("a.xlsx", workbook(old=FRAME, new=FRAME), "old, new. Choose one with --sheet"),
    ],
    ids=range(7),
)
def test_an_unusable_table_says_why(folder, name, content, message):
    with pytest.raises(LesionError, match=message):
        read(put(folder / name, content))


def test_flags_name_the_columns_and_the_sheet(folder):
    table = pd.DataFrame({"Foto": ["007"], "Befund": ["Kaposi's sarcoma"], "dx": ["nv"], "Fall": [3], "age": ["old"]})
    put(folder / "a.xlsx", workbook(old=FRAME, new=table))
    cases = read(folder / "a.xlsx", sheet="NEW", group="fall", columns={"label": "befund", "age": "none"})
    assert cases[["image", "label", "grouping"]].to_numpy().tolist() == [["007", "Kaposi sarcoma", "fall"]]
    assert cases["bad_input"].isna().all()
    with pytest.raises(LesionError, match='Did you mean "Befund"'):
        read(folder, sheet="new", columns={"label": "Befnud"})


@pytest.mark.parametrize(
    ("table", "labels"),
    [
        ("image,MEL,NV,UNK\n007,1.0,0.0,0\n008,0,1,0\n9,0,0,1\n", {"007": "MEL", "008": "NV"}),
        ("image;wart;tattoo\n007;1,0;0,0\n008;0,0;1,0\n", {"007": "wart", "008": "tattoo"}),
        ("image,MEL,NV,hairy\n007,1,0,1\n008,0,1,0\n", {"007": "MEL", "008": "NV"}),
        ("image,melanoma,seborrheic_keratosis\n007,1,0\n008,0,1\n9,0,0\n", {"007": "MEL", "008": "BKL", "9": "NV"}),
        ("007,benign\n008,malignant\n", {"007": "benign", "008": "malignant"}),
        ("x,benign,007\ny,malignant,008\n", {"007": "benign", "008": "malignant"}),
        ("ID,Foto,dx\n1,007.jpg,nv\n1,008.jpg,mel\n", {"007.jpg": "NV", "008.jpg": "MEL"}),
        ("image,malignant\n007,no\n008,yes\n", {"007": "benign", "008": "malignant"}),
        ("image,target\n007,0\n008,1.0\n", {"007": "0", "008": "1"}),
        ("image,dx\n007,Wart\n008,wart\n9,wart\n", dict.fromkeys(["007", "008", "9"], "wart")),
        ("image,dx\n007,CD30+\n008,CD30-\n", {"007": "CD30+", "008": "CD30-"}),
        ("image,dx\n007,nevus\n008,Spitz nevus\n", {"007": "NV", "008": "Spitz nevus"}),
        (
            "image,diagnosis,benign_malignant\n007,unknown,benign\n008,unknown,benign\n9,melanoma,malignant\n",
            {"007": "benign", "008": "benign", "9": "malignant"},
        ),
        (
            "isic_id,diagnosis_1,diagnosis_2,diagnosis_3\n007,Benign,Benign soft tissue proliferations - Vascular,\n"
            "008,Malignant,,Melanoma in situ\n"
            "9,Malignant,Malignant soft tissue proliferations - Vascular,Kaposi sarcoma\n",
            {"007": "VASC", "008": "MEL", "9": "Kaposi sarcoma"},
        ),
    ],
    ids=range(14),
)
def test_labels_in_every_layout(folder, table, labels):
    assert by_image(read(put(folder / "a.csv", table)), "label") == labels


def test_one_hot_rows_that_are_unclear_are_faults(folder):
    cases = read(put(folder / "a.csv", "image,MEL,NV\n007,1,1\n008,0.5,0\n9,1,0\n"))
    assert by_image(cases, "label") == {"9": "MEL"}
    assert by_image(cases, "bad_truth").keys() == {"007", "008"}


@pytest.mark.parametrize(
    ("where", "images"),
    [
        (["patient_id!=p1*"], ["9"]),
        (["diagnosis=melanoma,nevus", "site!=back"], ["008"]),
        (["label=MEL"], ["007"]),
        (["age>=55,5"], ["007", "008"]),
        (["age="], ["9"]),
        (["note=dark, uneven"], ["007"]),
    ],
)
def test_row_filters(folder, where, images):
    assert read(put(folder / "a.csv", CLEAN), where=where)["image"].tolist() == images


@pytest.mark.parametrize(("where", "message"), [("dx", "not understood"), ("sx=f", '"sex"'), ("sex=x", "no rows")])
def test_a_bad_filter_says_why(folder, where, message):
    with pytest.raises(LesionError, match=message):
        read(put(folder / "a.csv", CLEAN), where=[where])


def test_utf_8_is_never_taken_for_windows_1252(tmp_path):
    names = ["公称拘哗", "Stasis dermatitis", "Angiome à cerise"]
    rows = "".join(f"{n:03},{name},lower extremity\n" for n, name in enumerate(names))
    assert read(put(tmp_path / "t.csv", f"image,dx,site\n{rows}"))["label"].tolist() == names
