import numpy as np
import pytest

from aeshield.datasets.load import load_dataset
from tests.datasets.saved_data import GREY, LABELS, contents, expected, save_table

CLEAN = "length,width,label\n1.5,2,café\n0.5,-4,010\n3,4,café\n4,0,010\n"
BOUNDS = ([0, -4], [4, 4])
ROWS = [([[[0.125, 0]]], "010"), ([[[0.375, 0.75]]], "café"), ([[[0.75, 1]]], "café"), ([[[1, 0.5]]], "010")]
SQUARES = GREY[:, :5]


def load(folder, text, **options):
    (folder / "data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_dataset(folder / "data.csv", **{"bounds": BOUNDS} | options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n") + ",,,,\n\n",
        "My flowers,,\nExported,today\n\n" + CLEAN,
        CLEAN.replace("é", "e\u0301", 1),
        "".join(f"{index},{line}\n" for index, line in zip(["", 0, 1, 2, 3], CLEAN.splitlines(), strict=True)),
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    assert contents(load(tmp_path, text)) == ROWS


@pytest.mark.parametrize("header", ["length,width,Species\n", ""])
def test_the_only_text_column_is_the_label(tmp_path, header):
    with pytest.warns(UserWarning, match="is read as the label"):
        assert load(tmp_path, header + CLEAN.partition("\n")[2].replace("010", "tea")).classes == ["café", "tea"]


def test_a_column_of_remarks_is_left_out_and_named(tmp_path):
    with pytest.warns(UserWarning, match="no number: 'Remarks'"):
        assert contents(load(tmp_path, CLEAN.replace("label", "label,Remarks").replace("010", "010,late"))) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_named_and_then_read(tmp_path, encoding):
    with pytest.raises(ValueError, match=f"not UTF-8.*{encoding}"):
        load(tmp_path, CLEAN.encode(encoding))
    assert contents(load(tmp_path, CLEAN.encode(encoding), encoding=encoding)) == ROWS


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN.replace("-4", ""), {}, "line 3, column 'width': the cell is empty"),
        (CLEAN.replace("-4", "NaN"), {}, "line 3, column 'width': 'NaN' is not a number"),
        (CLEAN.replace("3,4,café", "3,4,"), {}, "line 4: the label is empty"),
        (CLEAN.replace("3,4", "3,4,5"), {}, "line 4: 4 cells"),
        (CLEAN.replace("3,4", '"1,000",4'), {}, "line 4: '1,000' may have a decimal comma or a thousands"),
        (CLEAN.replace("-4", "-5"), {}, r"'width' is -5, outside its bounds \(-4, 4\)"),
        (CLEAN, {"bounds": None}, "from -4 to 4.*bounds="),
        (CLEAN, {"bounds": ([0] * 3, [9] * 3)}, "a list of 2"),
        (CLEAN, {"label": "kind"}, "one column called 'kind'"),
        (CLEAN.replace("length", "class"), {}, "Which column.*'class', 'label'"),
        ("x,y,note\n1,0,late\n", {}, "Which column.*'y', 'note'"),
        ("1,2,0\n3,4,1\n", {}, "no header.*label=0"),
        ("length,width,label\n", {}, "no rows"),
        ("", {}, "no rows"),
    ],
)
def test_faults_are_named(tmp_path, text, options, message):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, text, **options)


@pytest.mark.parametrize(
    ("header", "options"),
    [(["label", *(f"pixel{i}" for i in range(25))], {}), (["target", *range(25)], {}), (None, {"label": 0})],
)
def test_rows_of_pixels_become_square_images(tmp_path, header, options):
    rows = np.column_stack([LABELS, SQUARES.reshape(10, -1)]).astype(float)
    with pytest.warns(UserWarning, match="pixels of 0 to 255"):
        dataset = load_dataset(save_table(tmp_path / "a.csv", rows.clip(0, 254), header), **options)
    assert contents(dataset) == expected(SQUARES.clip(0, 254))


def test_a_test_file_is_matched_by_column_names(tmp_path):
    (tmp_path / "flowers_train.csv").write_text(CLEAN, encoding="utf-8")
    (tmp_path / "flowers_test.csv").write_text("Label,note,width,length\n010,late,4,1\n")
    dataset = load_dataset(tmp_path, bounds=BOUNDS)
    assert (len(dataset.train), dataset.test.images.tolist(), dataset.test.labels.tolist()) == (4, [[[[0.25, 1]]]], [0])


def test_features_choose_columns(tmp_path):
    dataset = load(tmp_path, CLEAN, features=["width"], bounds=(-4, 4))
    assert contents(dataset) == sorted(([[[row[0][0][1]]]], name) for row, name in ROWS)


@pytest.mark.parametrize("missing", ["NA", "NaN", "#N/A", "nan", "NULL", "<NA>", "?", "#VALUE!", "None"])
def test_a_missing_label_is_no_class(tmp_path, missing):
    text = f"a,b,label\n1,2,0.0\n3,4,1.0\n2,2,{missing}\n1,1,0.0\n2,3,1.0\n"
    with pytest.raises(ValueError, match=r"data.csv, line 4: the label .* reads as missing"):
        load(tmp_path, text)
    assert len(contents(load(tmp_path, text, classes=[0, 1]))) == 4


def test_a_class_that_only_sounds_missing_can_be_kept(tmp_path):
    assert load(tmp_path, CLEAN.replace("010", "None")).classes == ["None", "café"]
    assert load(tmp_path, CLEAN.replace("010", "NA"), classes=["NA", "café"]).classes == ["NA", "café"]


@pytest.mark.parametrize("name", ["index", "sample_id", "PassengerId", "Row No.", "level_0", "Unnamed: 0.1", "flower"])
def test_a_column_of_row_numbers_is_no_feature(tmp_path, name):
    text = f"{name},a,body mass index,label\n" + "".join(f"{7 * i % 30},{i % 4},{i / 10},{i % 2}\n" for i in range(30))
    with pytest.raises(ValueError, match=f"Column '{name}'.*identify the rows"):
        load(tmp_path, text, bounds=(0, 30))
    assert load(tmp_path, text, bounds=(0, 30), features=["a", "body mass index"]).train.image_shape == (1, 1, 2)
    assert load(tmp_path, text.replace(name, "id", 1), bounds=(0, 30)).train.image_shape == (1, 1, 2)


@pytest.mark.parametrize("name", ["patientid", "S.No", "Sample code number", "__index_level_0__"])
def test_a_named_column_of_identifiers_with_wide_gaps_is_no_feature(tmp_path, name):
    text = f"a,{name},label\n" + "".join(f"{i % 4},{100 + 3 * i},{i % 2}\n" for i in range(30))
    with pytest.raises(ValueError, match="identify the rows"):
        load(tmp_path, text, bounds=(0, 300))
