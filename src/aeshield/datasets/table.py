"""Read rows of numbers, and a label column, from CSV files as programs and spreadsheets write them."""

import csv
import gzip
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from statistics import mode

import numpy as np

from aeshield.datasets.cells import Numbers, is_number, plain_labels
from aeshield.datasets.limits import check_dataset
from aeshield.datasets.source import Samples, Source, listed, split_of, suffix, words

_LABEL_NAMES = ("label", "labels", "class", "target")
_INDEX_NAMES = ("", "unnamed: 0", "id")
_ROW_NAME = re.compile(
    r"(row|sample|record|case)?[ _.-]?(index|idx|id|no\.?|nr\.?|num|number)|row|level_\d|unnamed: 0\.\d"
)
_IDENTIFYING_WORDS, _COUNTING_WORDS = {"id", "uid", "uuid"}, {"index", "idx", "no", "nr", "num", "number", "row", "key"}
_FEWEST_COUNTED = 20  # rows: among fewer, a real feature may well count up
_DELIMITERS = "\t;|,"  # the comma is last, since a file with another delimiter may have decimal commas
_HEAD_LINES = 60
_CHUNK_VALUES = 2**20

_Row = tuple[int, list[str]]  # a line's number, and its cells


@dataclass(frozen=True)
class Table:
    """Values (rows, features), with each row's label and line. A file with no header has no feature names."""

    values: np.ndarray
    labels: list[str]
    lines: list[int]
    features: list[str] | None
    label: str | int | None


def is_table_file(path: Path) -> bool:
    return suffix(path) in (".csv", ".tsv")


def read_tables(
    files: Sequence[Path], *, label: str | int | None, features: Sequence[str] | None, encoding: str | None
) -> Source:
    """Read one file, or one for each split that the files are named after."""
    named = [(split, file) for file in files if (split := split_of(file.name))] if files[1:] else [("train", files[0])]
    if not named or len(dict(named)) < len(named):
        raise ValueError(
            f"{files[0].parent} has {listed(file.name for file in files)}. "
            "Give one file, or a folder with one file for each split, such as train.csv and test.csv."
        )
    parts, widths = {}, set()
    for split, file in sorted(named, key=lambda pair: pair[0] != "train"):
        table = read_table(file, label=label, features=features, encoding=encoding)
        features = table.features
        parts[split] = Samples(table.values, np.array(plain_labels(table.labels)), partial(_place, file, table.lines))
        widths.add(table.values.shape[1])
    if len(widths) > 1:
        raise ValueError(f"{listed(file for _, file in named)} have different numbers of columns.")
    return Source(parts, features=table.features, label=table.label)


def read_table(
    path: Path,
    *,
    label: str | int | None = None,
    features: Sequence[str] | None = None,
    encoding: str | None = None,
    labelled: bool = True,
) -> Table:
    """Read the columns called `features`, in that order, or else all but the label, a row index and text.

    `label` is a column's name or position. If not `labelled`, the file may lack that column, and no label is read.
    """
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(
            path, "rt", encoding=encoding or "utf-8-sig", newline=""
        ) as file:
            head = list(islice(file, _HEAD_LINES))
            reader = csv.reader(chain(head, file), delimiter=_delimiter(head), skipinitialspace=True)
            rows = ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
            first = _without_titles(list(islice(rows, _HEAD_LINES)))
            header = first.pop(0)[1] if first and _is_header(first[0][1], label) else None
            if not first:
                raise ValueError(f"{path} has no rows of data.")
            columns = _Columns(path, header, [cells for _, cells in first], label, features, labelled=labelled)
            longest = max(len(line.encode()) for line in head)
            if len(head) == _HEAD_LINES:
                check_dataset(path.stat().st_size // longest, [len(columns.features)], f"{path}, judged by its size")
            return _read_rows(path, chain(first, rows), columns)
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding or 'UTF-8'} text. Save it as 'CSV UTF-8', "
            "or give its encoding, such as encoding='cp1252' or 'utf-16'."
        ) from None
    except (csv.Error, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is damaged, or is no CSV file: {error}.") from None


class _Columns:
    """The positions of a table's label and features, found from its header and its first rows."""

    def __init__(
        self,
        path: Path,
        header: list[str] | None,
        rows: list[list[str]],
        label: str | int | None,
        features: Sequence[str] | None,
        *,
        labelled: bool,
    ) -> None:
        self.path, self.has_header = path, header is not None
        self.are_guessed = labelled and not (header and features)
        self.width = _width(header) if header else mode(map(_width, rows))
        self.names = [name.strip() for name in header[: self.width]] if header else list(map(str, range(self.width)))
        self.keys = [_key(name) for name in self.names]
        self.positions = {key: column for column, key in enumerate(self.keys)}
        self.repeated = {key for key, count in Counter(self.keys).items() if count > 1}
        self.texts = {
            i
            for i, key in enumerate(self.keys)
            if key not in _INDEX_NAMES and not any(is_number(row[i]) for row in rows if i < len(row))
        }
        self.label = self._find_label(label) if labelled else None
        if header and features:
            self.features = [self._position(name) for name in features]
            if self.label in self.features:
                raise ValueError(f"{self.names[self.label]!r} is the label of {path}, and cannot be a feature too.")
            return
        unused = {*_INDEX_NAMES, *(() if labelled else (*_LABEL_NAMES, _key(str(label))))} if header else set()
        others = [i for i, key in enumerate(self.keys) if i != self.label and key not in unused]
        self.features = [i for i in others if i not in self.texts]
        if not self.features:
            raise ValueError(f"{path} has no column of features. Separate its cells by commas, semicolons or tabs.")
        if texts := [self.names[i] for i in others if i in self.texts]:
            warnings.warn(f"Left out of {path}, as their first rows hold no number: {listed(texts)}.", stacklevel=2)

    @cached_property
    def needed(self) -> int:
        """How many cells a row must have. Spreadsheets leave out the empty ones at its end."""
        return 1 + max(*self.features, self.label or 0)

    def _position(self, name: str) -> int:
        key = _key(name)
        if key not in self.positions or key in self.repeated:
            found = listed(self.names) if self.has_header else "no header"
            raise ValueError(f"{self.path} needs exactly one column called {name!r}, and has {found}.")
        return self.positions[key]

    def _find_label(self, label: str | int | None) -> int:
        if isinstance(label, str):
            return self._position(label)
        if label is not None:
            if not -self.width <= label < self.width:
                raise ValueError(f"label={label}, but {self.path} has {self.width} columns, counted from 0.")
            return label % self.width
        named = [i for i, key in enumerate(self.keys) if key in _LABEL_NAMES]
        found = named or [i for i, key in enumerate(self.keys) if key == "y" or i in self.texts]
        if len(found) == 1:
            if not named and found[0] in self.texts:
                guess = f"Column {self.names[found[0]]!r} of {self.path} is read as the label, being its only text."
                warnings.warn(f"{guess} Give `label` to confirm or change that.", stacklevel=2)
            return found[0]
        has = f"columns {listed(self.names[i] for i in found or range(self.width))}" if self.has_header else "no header"
        raise ValueError(
            f"Which column of {self.path} holds the labels? It has {has}. "
            "Give its name as label='species', or its position as label=0 (first) or label=-1 (last)."
        )


def _read_rows(path: Path, rows: Iterator[_Row], columns: _Columns) -> Table:
    names = [columns.names[i] for i in columns.features]
    numbers, chunks, labels = Numbers(path, names), [], []
    lines: list[int] = []
    while chunk := list(islice(rows, max(1, _CHUNK_VALUES // columns.width))):
        check_dataset(len(lines) + len(chunk), [len(names)], f"{path}, up to line {chunk[-1][0]}")
        values = np.empty((len(chunk), len(names)))
        for row, (line, cells) in enumerate(chunk):
            if len(cells) < columns.needed or _width(cells) > columns.width:
                raise ValueError(f"{path}, line {line}: {_width(cells)} cells, but the table has {columns.width}.")
            values[row] = numbers.read([cells[i] for i in columns.features], line)
            lines.append(line)
            if columns.label is not None:
                labels.append(cells[columns.label].strip())
                if not labels[-1]:
                    raise ValueError(f"{path}, line {line}: the label is empty. Fill it in, or remove the row.")
        small = values.clip(-(2**15), 2**15 - 1).astype(np.int16)
        chunks.append(small if np.array_equal(small, values) else values)  # pixels take a quarter of the memory
    numbers.check_decimal_mark()
    label = columns.names[columns.label] if columns.has_header and columns.label is not None else columns.label
    values = np.concatenate(chunks)
    if columns.are_guessed:
        _refuse_row_numbers(path, names, values)
    return Table(values, labels, lines, names if columns.has_header else None, label)


def _place(path: Path, lines: list[int], row: int) -> str:
    return f"{path}, line {lines[row]}"


def _refuse_row_numbers(path: Path, names: list[str], values: np.ndarray) -> None:
    """A column that only tells rows apart would pass for a feature, and give the label away in a sorted file."""
    spans = values.max(axis=0).astype(float) - values.min(axis=0)
    for column, name in enumerate(names):
        is_named = bool(words(name) & _COUNTING_WORDS) or _key(name).endswith("id")
        may_count = (column == 0 or is_named) and spans[column] + 1 >= len(values) >= _FEWEST_COUNTED
        numbers = np.sort(values[:, column]) if may_count else None
        # Rows may have been shuffled, or some of them dropped.
        is_dense = spans[column] < 2 * len(values)
        counts = numbers is not None and (is_named or is_dense) and not (numbers % 1).any() and np.diff(numbers).all()
        if counts or words(name) & _IDENTIFYING_WORDS or _ROW_NAME.fullmatch(_key(name)):
            raise ValueError(
                f"Column {name!r} of {path} seems to number or identify the rows. Remove it, or name the columns to "
                "use with `features`."
            )


def _delimiter(head: list[str]) -> str:
    """Find the first delimiter that most lines have. `csv.Sniffer` is misled by titles and by decimal commas."""
    lines = [line for line in head if line.strip()]
    if any("\0" in line for line in lines):
        raise UnicodeError
    for delimiter in _DELIMITERS:
        if 2 * sum(len(cells) > 1 for cells in csv.reader(lines, delimiter=delimiter)) > len(lines):
            return delimiter
    return ","


def _without_titles(rows: list[_Row]) -> list[_Row]:
    """Drop the lines above the table: those that are narrower than it, and not made of numbers."""
    width = mode(_width(cells) for _, cells in reversed(rows)) if rows else 0
    for start, (_, cells) in enumerate(rows):
        filled = [cell for cell in cells if cell.strip()]
        if (_width(cells) >= width and len(filled) >= min(2, width)) or 2 * len(filled) > width + 1:
            return rows[start:]
        if 2 * sum(map(is_number, filled)) > len(filled):
            return rows[start:]
    return rows


def _is_header(cells: list[str], label: str | int | None) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    texts = [_key(cell) for cell in filled if not is_number(cell)]
    if len(texts) > 1 or len(texts) == len(filled) or {*_LABEL_NAMES, "y", _key(str(label))} & set(texts):
        return True
    numbers = [cell for cell in filled if is_number(cell)]
    return len(numbers) > 3 and numbers == list(map(str, range(len(numbers))))  # pandas' names for unnamed columns


def _width(cells: list[str]) -> int:
    """Count the cells up to the last that is filled."""
    return next((i + 1 for i in reversed(range(len(cells))) if cells[i].strip()), 0)


def _key(name: str) -> str:
    return re.sub(r"\s+", " ", name.strip("\ufeff#").strip()).casefold()
