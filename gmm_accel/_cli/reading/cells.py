"""What a cell holds."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

TEXT = np.dtypes.StringDType()
BELOW, ABOVE = "<≤", ">≥"  # the signs of a censored value
SIGNS = BELOW + ABOVE + "= "
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none"}
# With fewer numbers than this share, a column is text in which some codes happen to be digits.
_NUMERIC_FRACTION = 0.1
_NUMBER = re.compile(
    r"\(?[-+−]?[$€£]?\s?-?"  # sign and currency
    r"((\d{1,3}([,.'’\s]\d{3})+|\d+)(\.|[.,]\d+)?|[.,]\d+|inf(inity)?)"  # perhaps in groups
    r"(e[-+−]?\d+|d[-+]\d+)?\s?[-%$€£]?\)?",
    re.IGNORECASE,
)


def is_number(cell: str) -> bool:
    """Whether a cell is meant as a number, whatever its decimal mark, groups of digits or unit."""
    return bool(_NUMBER.fullmatch(cell))


def is_censored(cell: str) -> bool:
    return cell.startswith(tuple(BELOW + ABOVE)) and is_number(cell.lstrip(SIGNS))


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_text(cell: str) -> bool:
    return not (is_missing(cell) or is_number(cell) or is_censored(cell))


def is_numeric(cells: Iterable[str]) -> bool:
    """Whether a column is meant to hold numbers, whatever its worst cells are."""
    present = [cell for cell in cells if not is_missing(cell)]
    count = sum(is_number(cell) or is_censored(cell) for cell in present)
    return any(map(is_number, present)) and count >= _NUMERIC_FRACTION * len(present)


def numbers(
    cells: np.ndarray, decimal: str | None, na: Sequence[str], censored: bool
) -> np.ndarray:
    """A column's values: NaN where they are missing, and infinity where they are no numbers."""
    if cells.dtype.kind in "iuf":
        return without_codes(cells, na)
    texts = cells.astype(TEXT).tolist()
    if na:
        texts = ["" if text in na else text for text in texts]
    if censored:
        texts = [text.lstrip(SIGNS) if is_censored(text) else text for text in texts]
    # float() would take a point whatever the mark is, and would read the code 1_2 as twelve.
    marks = str.maketrans(",._−", ".xx-") if decimal == "," else str.maketrans("_−", "x-")
    if set(map(chr, marks)) & set("".join(texts)):
        texts = [text.translate(marks) for text in texts]
    return without_codes(np.fromiter(map(_number, texts), float), na)


def without_codes(values: np.ndarray, na: Sequence[str]) -> np.ndarray:
    """NaN for the codes that are numbers, so that -99 stands for -99.00 too."""
    for code in filter(np.isfinite, [_number(code.replace(",", ".")) for code in na]):
        values = np.where(values == code, np.nan, values)
    return values


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan if is_missing(text) else np.inf
