"""Files as people save them give the clean file's table, or a message that names the cause."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest
from helpers import PENGUINS, close, codes, message, refused

import riskfit as rf

CLEAN = (
    pd.read_csv(PENGUINS).assign(day=pd.date_range("2020-01-01", periods=344)).rename(columns={"island": "Größe (m²)"})
)
TEXT = CLEAN.to_csv(index=False)
HEADER, BODY = TEXT.split("\n", 1)
FORMULA = "body_mass_g ~ species + `Größe (m²)` + bill_length_mm + sex + day"


def grouped(mark):
    return CLEAN.assign(
        body_mass_g=CLEAN.body_mass_g.map(lambda value: f"{value:,.0f}".replace(",", mark), na_action="ignore")
    )


VARIANTS = {
    "semicolons and decimal commas": grouped(".").to_csv(index=False, sep=";", decimal=","),
    "tabs": CLEAN.to_csv(index=False, sep="\t", na_rep="n/a"),
    "pipes": CLEAN.to_csv(index=False, sep="|", na_rep="-"),
    "thousands": grouped(",").to_csv(index=False),
    "thin thousands": grouped("\u202f").to_csv(index=False),
    "quoted": CLEAN.to_csv(index=False, quoting=1),
    "spaces": TEXT.replace(",", " , "),
    "spaces before quotes": CLEAN.to_csv(index=False, quoting=1).replace('","', '", "'),
    "windows": TEXT.replace("\n", "\r\n").encode("cp1252"),
    "old mac": TEXT.replace("\n", "\r"),
    "utf-16": TEXT.encode("utf-16"),
    "byte order mark": TEXT.encode("utf-8-sig"),
    "gzip": gzip.compress(TEXT.encode()),
    "title": f"Penguin survey, 2020\n\nExported by: field team\n{TEXT}",
    "excel's hint": "sep=;\n" + TEXT.replace(",", ";"),
    "blank rows": TEXT.replace("\n", "\n,,,,,,,,\n\n", 3) + "\n\n",
    "trailing separators": TEXT.replace("\n", ",,\n"),
    "repeated header": TEXT.replace("\nGentoo", f"\n{HEADER}\nGentoo", 1),
    "totals": f"{TEXT}Total,,,,,1437000,,,\n\nSource: Palmer Station\n",
    "bare totals": f"{TEXT},,,,,1437000,,,\n",
    "units row": f"{HEADER}\n,,mm,mm,mm,g,,,\n{BODY}",
    "units in cells": CLEAN.assign(bill_length_mm=CLEAN.bill_length_mm.map("{} mm".format, na_action="ignore")).to_csv(
        index=False
    ),
    "odd but valid utf-8": TEXT.replace(",2007,", ",👩‍🔧 ✅ Fânâ,"),
    "row numbers": CLEAN.to_csv(),
    "letter case": TEXT.replace("Adelie", "ADELIE ", 5).replace(",male", ",Male", 9),
    "other forms": TEXT.replace("Adelie", "Ａdelie", 3).replace("Gentoo", "Gentoo.", 2),
    "header case": TEXT.replace("species", "SPECIES").replace("body_mass_g", "Body_Mass_G"),
    "day first": CLEAN.to_csv(index=False, date_format="%d/%m/%Y"),
    "month first": CLEAN.to_csv(index=False, date_format="%m/%d/%y"),
    "month names": CLEAN.to_csv(index=False, date_format="%d %b %Y"),
}


def written(tmp_path, content):
    path = tmp_path / "data.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def is_clean(data):
    fit, expected = rf.fit(FORMULA, data), rf.fit(FORMULA, CLEAN)
    assert list(fit.coef.index) == list(expected.coef.index)
    close(fit.table(), expected.table(), 1e-9)


@pytest.mark.parametrize("name", VARIANTS)
def test_variants(name, tmp_path):
    is_clean(written(tmp_path, VARIANTS[name]))


@pytest.mark.parametrize(
    "name", ["semicolons and decimal commas", "title", "utf-16", "day first", "spaces", "header case"]
)
def test_streamed_variants(name, tmp_path):
    is_clean(rf.stream(written(tmp_path, VARIANTS[name])))


def test_other_formats(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["Measured in 2020"]}).to_excel(book, sheet_name="Notes", index=False)
        CLEAN.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
        book.sheets["Data"]["A1"] = "Penguins"
    is_clean(tmp_path / "book.xlsx")
    with pd.ExcelWriter(tmp_path / "book.xlsx", mode="a") as book:
        CLEAN[:50].to_excel(book, sheet_name="Draft", index=False)
    with refused("--sheet"):
        rf.read(tmp_path / "book.xlsx")
    is_clean(rf.read(tmp_path / "book.xlsx", sheet="Data"))
    CLEAN.iloc[:, [0, 2, 5, 6]].to_stata(tmp_path / "data.dta", write_index=False)
    assert rf.fit("body_mass_g ~ sex", tmp_path / "data.dta").n == 333


def test_what_was_cleaned_is_said(tmp_path):
    assert "'Total'" in message(rf.fit(FORMULA, written(tmp_path, VARIANTS["totals"])), "file")
    assert "'ADELIE' as 'Adelie'" in message(rf.fit(FORMULA, written(tmp_path, VARIANTS["letter case"])), "file")
    assert "similar_labels" in codes(rf.fit("body_mass_g ~ sex", CLEAN.assign(sex=np.resize(["Aa", "aa", "AA"], 344))))


@pytest.mark.parametrize(
    ("content", "match", "option"),
    [
        ("y;x\n1;1,234\n2;2,345\n4;3,001\n3;5,250\n", "--decimal", {"decimal": ","}),
        ("y,x\n1,01/02/2020\n2,03/04/2020\n4,05/06/2020\n3,01/12/2021\n", "--dates", {"dates": "dmy"}),
        (
            "y,x\n" + "".join(f"{at % 3},{at}.5\n" for at in range(20)) + "2,refused\n",
            "'refused'.*--na",
            {"na": ["refused"]},
        ),
    ],
)
def test_an_ambiguous_column_names_the_option_that_settles_it(content, match, option, tmp_path):
    path = written(tmp_path, content)
    with refused(match):
        rf.fit("y ~ x", path)
    assert len(rf.fit("y ~ 1", path).coef) == 1
    assert len(rf.fit("y ~ x", rf.read(path, **option)).coef) == 2


@pytest.mark.parametrize(
    ("content", "match"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        (BODY, "no header"),
        (re.sub("Gentoo", "a,b", TEXT, count=1), "Line 154"),
        (TEXT[:-28], "cut short"),
    ],
    ids=lambda value: value[:10],
)
def test_broken_files_are_explained(content, match, tmp_path):
    with refused(match):
        rf.read(written(tmp_path, content))
