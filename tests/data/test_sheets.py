"""Ordinary downloads, workbooks, folders and other programs' files, whole and streamed."""

import datetime as dt
import gzip
import os
import re
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from helpers import ROOT, close, message, refused, simulated

import riskfit as rf
from riskfit.cli import main
from riskfit.data.files import delimited, tidying

DATA = simulated(120)[["y", "x", "g", "c"]].round(3)
TEXT = DATA.to_csv(index=False)
EXPECTED = rf.fit("y ~ x + g", DATA)
FUZZED = int(os.environ.get("RISKFIT_FUZZED", 25))
FORMATS = ROOT / "tests" / "formats"


@pytest.fixture(autouse=True)
def small_batches(monkeypatch, tmp_path):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 500)
    monkeypatch.setattr(delimited, "BATCH_ROWS", 20)
    monkeypatch.chdir(tmp_path)


def written(content, name="data.csv", encoding="utf-8"):
    with open(name, "wb") as file:
        file.write(content if isinstance(content, bytes) else content.encode(encoding))
    return name


def routes(path, **options):
    return [rf.read(path, **options), rf.stream(path, **options), *([] if options else [path])]


def is_clean(path, formula="y ~ x + g", **options):
    fits = [rf.fit(formula, data) for data in routes(path, **options)]
    for fit in fits:
        close(fit.table(), EXPECTED.table(), 1e-9)
        assert fit.diagnostics == fits[0].diagnostics
    return fits[0]


def is_refused(path, match, formula="y ~ x + g"):
    for opened in (rf.read, rf.stream, str):
        with refused(match):
            rf.fit(formula, opened(path))


def workbook(rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save("book.xlsx")
    return "book.xlsx"


def subtotalled():
    ordered = DATA.sort_values("g")
    return "y,x,g,c\n" + "".join(
        part.to_csv(index=False, header=False) + f",,{name} total,{part.c.sum()}\n"
        for name, part in ordered.groupby("g")
    )


LINES = TEXT.splitlines(keepends=True)
CLEANED = {
    "aligned": DATA.to_string(index=False),
    "aligned, with row numbers": DATA.to_string(),
    "R's table": DATA.rename("r {}".format).to_csv(sep=" ", index_label=False, quoting=2),
    "spaces and decimal commas": DATA.to_csv(sep=" ", decimal=",", index=False),
    "spaces below a title": "A survey, in 2020\n\n" + DATA.to_string(index=False),
    "subtotals": subtotalled(),
    "summaries": TEXT + "\n0.1,0.2,Mean,2\n1,1,SD,1\n3,3,Max,3\n",
    "a total above a source": TEXT + "9,9,Total,9\n\nSource: a survey,1974\n",
    "unknown summaries": TEXT + "\n0.1,0.2,Mean,2\n1,1,SD,1\n3,3,Skewness,3\n",
    "summaries without a mean": TEXT + "\n0,0,Min,1\n3,3,Max,3\n",
    "an average": TEXT + f"{DATA.y.mean():.2f},{DATA.x.mean():.2f},Average,{DATA.c.mean():.2f}\n",
    "subtotals called total": re.sub("[abc] total", "Total", subtotalled()) + f",,Total,{DATA.c.sum()}\n",
    "a total on top": LINES[0] + f"9,9,Total,{DATA.c.sum()}\n" + "".join(LINES[1:]),
    "R's table with commas": DATA.rename(str).to_csv(index_label=False, quoting=2),
    "control characters": DATA.assign(c="\x1a\x1a").to_csv(index=False),
    "a legend": TEXT + "\nFlags:\np,provisional\ne,estimated\n",
    "pages": "Annual report\n" + "".join(LINES[:70]) + "\nAnnual report\n" + LINES[0] + "".join(LINES[70:]),
    "a late short row": "".join([*LINES[:100], LINES[100].rpartition(",")[0] + "\n", *LINES[101:]]),
    "late line breaks": DATA.assign(c=["one"] * 50 + ["1\n2"] * 70).to_csv(index=False),
    "one line break at a block's end": DATA.assign(c=["one"] * 119 + ["a\n" * 200]).to_csv(index=False),
    "double spaced": TEXT.replace("\n", "\n\n"),
    "letter case": TEXT.replace("c\n", "n\n").replace(",a,", ", a ,"),
}


@pytest.mark.parametrize("name", CLEANED)
def test_cleaning_is_the_same_whole_and_streamed(name):
    is_clean(written(CLEANED[name]))


def test_notes_are_about_the_columns_used():
    path = written(DATA.assign(sex=["male"] * 100 + ["MALE", "female"] * 10).to_csv(index=False))
    assert not is_clean(path).diagnostics
    assert {message(rf.fit("y ~ sex", data), "file") for data in routes(path)} == {"In sex, read 'MALE' as 'male'."}


def test_late_cells_have_a_say():
    days = pd.date_range("2020-01-01", periods=13)[[*np.arange(119) % 12, 12]]
    path = written(DATA.assign(day=days.strftime("%d/%m/%Y"), k=["1", "2"] * 59 + ["2b"] * 2).to_csv(index=False))
    for data in routes(path):
        close(rf.fit("y ~ day", data).coef, rf.fit("y ~ day", DATA.assign(day=days)).coef)
        assert list(rf.fit("y ~ C(k)", data).coef.index[1:]) == ["C(k)[T.2]", "C(k)[T.2b]"]
    zips = pd.DataFrame({"zip": ["10001"] * 900 + ["00501"], "n": 1})
    assert rf.read(written(zips.to_csv(index=False))).zip.iloc[-1] == "00501"


@pytest.mark.parametrize(
    "second",
    [
        "\nAnnual figures\n" + TEXT[:150].rpartition("\n")[0] + "\n",
        "\n2019,2020,group,\n1,2,a,3\n",
        "\nmean,spread,group,n\n1,2,a,3\n4,5,b,6\n",
        ",,,\nAnnual figures,,,\n12,14,a,1\n13,15,b,2\n",
    ],
    ids=["same header", "years", "other header", "no header"],
)
def test_a_second_table_is_refused_with_the_lines_that_choose(second):
    path = written(TEXT + second)
    is_refused(path, "second table.*--until 121")
    is_clean(path, until=121)
    with refused("second table.*--until 121"):
        rf.read(workbook([cell.strip() for cell in line.split(",")] for line in (TEXT + second).splitlines()))


def test_a_wider_second_table_does_not_make_a_title_of_the_first():
    path = written("a,b\n1,2\n3,4\n5,7\n\n" + TEXT)
    is_refused(path, "--until 4.*--skip 5")
    is_clean(path, skip=5)


def test_years_as_headings():
    rows = list(zip(DATA.g, DATA.x, DATA.y, strict=True))
    world_bank = '"Data Source","World Development Indicators",\n\n"Last Updated Date","2024-06-28",\n\n'
    world_bank += '"g","Code","1960","2018","2019",\n' + "".join(f'"{g}","X","","{x}","{y}",\n' for g, x, y in rows)
    is_clean(written(world_bank, encoding="utf-8-sig"), "`2019` ~ `2018` + g")
    eurostat = "freq,geo\\TIME_PERIOD\t2018 \t2019 \nA,b\t: c\t: \n" + "".join(
        f"A,{g}\t{x} \t{y} {'p' * (y > 0)}\n" for g, x, y in rows
    )
    is_clean(written(eurostat, "data.tsv"), "`2019` ~ `2018` + `freq,geo\\TIME_PERIOD`")
    oecd = [["Dataset: Wages"], [], ["g", 2019, 2018], *([g, y, x] for g, x, y in rows), [], ["Data extracted in 2024"]]
    is_clean(workbook(oecd), "`2019` ~ `2018` + g")
    is_refused(written("Ann,1950,2010\nBob,1948,2001\nEve,1960,2020\n"), "no header")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
@pytest.mark.parametrize("spelling", ["£{}", "{} €", "{}°C", "{} °", "{} µg"])
def test_signs_in_a_windows_file(spelling, encoding):
    is_clean(written(DATA.assign(x=DATA.x.map(spelling.format)).to_csv(index=False), encoding=encoding))


def test_other_encodings_are_named():
    path = written(TEXT.replace(",a,", ",Адели,"), encoding="cp1251")
    assert "Адели" in set(rf.read(path, encoding="cp1251").g)
    assert "cp1252; --encoding" in message(rf.fit("y ~ g", path), "file")
    with refused("is not utf-8 throughout.*--encoding"):
        rf.read(path, encoding="utf-8")


def test_a_column_of_two_kinds_is_refused():
    is_refused(written(DATA.assign(x=["$5", "£6"] * 60).to_csv(index=False)), r"mixes \$ and £")
    days = [*pd.date_range("2020-01-01", periods=7).astype(str)] * 17
    is_refused(written(DATA.assign(x=[*days, "unknown"]).to_csv(index=False)), "dates, and also 'unknown'")


def test_codes_keep_their_spelling(capsys):
    codes = np.resize(["250", "250.0", "250.1", "250.10"], 120)
    data = DATA.assign(code=codes, zip=np.resize(["00501", "10001"], 120), price="1.50", land="NA", on="01/02/2024")
    path = written(data.to_csv(index=False))
    expected = rf.fit("y ~ C(code) + C(zip)", data)
    for source in routes(path):
        pd.testing.assert_series_equal(rf.fit("y ~ C(code) + C(zip)", source).coef, expected.coef)
        close(rf.fit('y ~ I(zip == "00501")', source).coef.iloc[1], -rf.fit("y ~ zip", source).coef.iloc[1] * 9500)
    for at in range(4):  # one spelling alone looks like any number
        close(expected.predict(written(data[at::4].to_csv(index=False), "new.csv")), expected.predict(data[at::4]))
    EXPECTED.save("model.json")
    keep = [f"--keep={name}" for name in ("code", "zip", "price", "land", "on")]
    for streamed in ([], ["--stream"]):
        with pytest.raises(SystemExit, match="0"):
            main(["predict", "model.json", path, *keep, *streamed])
        assert capsys.readouterr().out.splitlines()[3].startswith("250.1,00501,1.50,NA,01/02/2024,")
    with pytest.raises(SystemExit, match="0"):
        main(["predict", "model.json", path, "--keep=zip", "--keep=c", "--stream", "--output=kept.parquet"])
    assert pd.read_parquet("kept.parquet")[["zip", "c"]].to_numpy().tolist() == data[["zip", "c"]].to_numpy().tolist()


def test_durations_are_days():
    hours = [0.5, 26.25, -1, 8]
    for spelt in (
        ["0:30", "26:15", "-1:00", "08:00"],
        ["00:30:00", "1 day, 2:15:00", "-1 days +23:00:00", "0 days 08:00:00"],
    ):
        frame = rf.read(written(pd.DataFrame({"t": spelt, "y": 1.5}).to_csv(index=False)))
        close(frame.t / pd.Timedelta(hours=1), hours)
    rows = [["t", "y"], [dt.time(0, 30), 1], [dt.timedelta(hours=26.25), 2], ["-1:00", 4], [dt.time(8), 5]]
    close(rf.read(workbook(rows)).t / pd.Timedelta(hours=1), hours)


def test_a_workbook_parses_only_its_text():
    rows = [
        ["price", "dose", "zip"],
        [1.234, "1,5", "00501"],
        [2.345, 2, 10001],
        [3, "n/a", 10001],
        [0.1 + 0.7, 1.25, 9],
    ]
    frame = rf.read(workbook(rows))
    close(frame.price, [1.234, 2.345, 3, 0.8], 1e-15)
    close(frame.dose, [1.5, 2, np.nan, 1.25])
    assert frame.zip.tolist() == ["00501", "10001", "10001", "9"]
    for na in ([3], np.int64(3)):
        assert rf.read("book.xlsx", na=na).price.isna().sum() == 1


def test_merged_cells():
    rows = [["Title"], ["g", "2019", None, "2020", None], [None, "men", "women", "men", "women"]]
    rows += [["a", 1, 2, 3, 4], [None, 5, None, 7, 9], ["b", 1, 3, 3, 5], [None, 2, 2, 6, 1], ["Source: a survey"]]
    frame = rf.read(workbook(rows, ["A1:E1", "A2:A3", "B2:C2", "D2:E2", "A4:A5", "A6:A7", "B5:C5", "A8:E8"]))
    assert list(frame) == ["g", "2019 men", "2019 women", "2020 men", "2020 women"]
    assert frame.g.tolist() == list("aabb") and frame["2019 women"].tolist() == [2, 5, 3, 2]


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_labels_and_missing_codes(suffix):
    age, vote = np.resize([20.0, 35, 97, 50, 999], 120), np.resize([1.0, 2, 2, 9], 120)
    labels = {"age": {97: "97 or older"}, "vote": {1: "yes", 2: "no"}}
    data = DATA.assign(age=age, vote=vote, day=dt.date(2024, 1, 31))
    if suffix == "sav":
        missing = {"age": [{"lo": 990, "hi": 999}], "vote": [9], "g": ["c"]}
        pyreadstat.write_sav(data, "data.sav", variable_value_labels=labels, missing_ranges=missing)
    else:
        coded = data.astype({"age": object, "vote": object}).replace(
            {"age": {999: "a"}, "vote": {9: "b"}, "g": {"c": ""}}
        )
        missing = {"age": ["a"], "vote": ["b"]}
        pyreadstat.write_dta(coded, "data.dta", variable_value_labels=labels, missing_user_values=missing)
    clean = data[(age < 999) & (vote < 9) & (data.g != "c")]
    for source in routes(f"data.{suffix}"):
        fit = rf.fit("y ~ age + vote + g", source)
        assert list(fit.coef.index) == ["Intercept", "age", "vote[T.no]", "g[T.b]"]
        close(fit.coef, rf.fit("y ~ age + C(vote) + g", clean).coef)
    assert rf.read(f"data.{suffix}").day[0] == pd.Timestamp("2024-01-31")


@pytest.mark.parametrize("period", ["td", "tw", "tm", "tq", "th", "ty", "tc"])
def test_statas_dates(period):
    DATA.assign(t=pd.date_range("1950-01-01", periods=120, freq="100D")).to_stata("t.dta", convert_dates={"t": period})
    assert rf.read("t.dta").t.tolist() == pd.read_stata("t.dta").t.tolist()


def test_sas_transport_and_spss_portable():
    pyreadstat.write_xport(DATA, "data.xpt")
    pyreadstat.write_por(DATA, "data.por")
    is_clean("data.xpt")
    is_clean("data.por")


def test_r_files():
    frame = rf.read(FORMATS / "kinds.rds")
    pd.testing.assert_frame_equal(rf.read(FORMATS / "two.rda", sheet="d"), frame)
    assert frame.isna().sum().to_dict() == dict.fromkeys(frame, 1) | {"size": 0, "moment": 0, "scaled": 0}
    first = frame.iloc[0]
    assert (first.day, first.moment) == (pd.Timestamp("2024-01-30"), pd.Timestamp("2024-01-01 11:00"))
    assert (first.spent, first.id, first.scaled, first.vote) == (pd.Timedelta("30min"), 1234567890123456789, -2.5, "no")
    assert frame["size"].cat.ordered and frame["size"].max() == "high" and frame.age.max() == 97
    assert frame.name.tolist()[2:] == ["é", "a", "é", "NA"]
    assert list(rf.fit("y ~ arm", FORMATS / "kinds.rds").coef.index) == ["Intercept", "arm[T.drug]"]
    assert rf.read(FORMATS / "two.rda", sheet="cars").index[0] == "Mazda RX4"
    is_refused(FORMATS / "two.rda", "d, cars.*--sheet")
    with refused("Unknown data frame 0"):
        rf.read(FORMATS / "two.rda", sheet=0)
    assert frame.sex[0] == "M"
    is_refused(FORMATS / "twice.rds", "more than one column named 'y'")
    is_refused(FORMATS / "vector.rds", "no data frame")


def test_folders_name_columns_and_hide_copies(tmp_path):
    data = DATA.assign(day=np.resize(pd.date_range("2024-01-01", periods=3).date, 120), zip=np.repeat(["01", "1"], 60))
    data.to_parquet("table", partition_cols=["day", "zip", "g"])
    data.to_parquet("table/_temporary", partition_cols=["day", "zip", "g"])
    data.to_parquet("table/.copy.parquet")
    written("About these files", "table/README.txt")
    for (day, code, g), part in data.groupby(["day", "zip", "g"]):
        (folder := tmp_path / f"text/day={day}/zip={code}/g={g}").mkdir(parents=True)
        part[["y", "x"]].to_csv(folder / "part.csv", index=False)
    expected = rf.fit("y ~ x + g + day + C(zip)", data)
    for path in ("table", "table/**/*.parquet", "text"):
        pd.testing.assert_frame_equal(rf.fit("y ~ x + g + day + C(zip)", path).table(), expected.table())


def test_a_schema_may_widen():
    DATA[:50].assign(x=1).to_parquet("a.parquet")
    DATA[50:].assign(new=DATA.c, c="many").to_parquet("b.parquet")
    close(rf.fit("y ~ x", "*.parquet").coef, rf.fit("y ~ x", DATA.assign(x=DATA.x.where(DATA.index >= 50, 1))).coef)
    fit = rf.fit("y ~ new", "*.parquet")
    assert fit.n == 70 and "a.parquet has no column 'new'" in message(fit, "file")
    with refused("numbers in .*a.parquet, but labels in .*b.parquet"):
        rf.fit("y ~ c", "*.parquet")


def test_a_users_missing_codes_hold_in_every_format():
    data = pd.concat([DATA, DATA[:1].assign(x=-999.0), DATA[:1].assign(g="refused")], ignore_index=True)
    data.to_csv("data.csv", index=False)
    data.astype({"g": "category"}).to_parquet("data.parquet")
    data.to_excel("data.xlsx", index=False)
    for path in ("data.csv", "data.parquet", "data.xlsx"):
        is_clean(path, na=[-999, "refused"])


def test_damage_is_named():
    is_refused(written(TEXT.replace(LINES[110], LINES[110].replace(",", ",\0", 1))), "Line 111 .* NUL")
    is_refused(written(TEXT * 4 + "1,2,\0,3\n"), "Line 485 .* NUL")
    is_refused(written(TEXT.replace(LINES[90], '1,2,a,"3\n')), "Line 91 .*quotation")
    is_refused(written(gzip.compress(TEXT.encode())[:-20], "data.csv.gz"), "Cannot read data.csv.gz")
    is_refused(written(DATA.to_string(index=False).replace(" b ", "   ", 1), "data.dat"), "does not fit")


@pytest.mark.parametrize(
    ("arguments", "match"),
    [
        (["--stream"], "temporary file.*TMPDIR"),
        (["--save", "out.json"], "Cannot write out.json"),
        (["--rows", "out.parquet"], "Cannot write out.parquet"),
        (["--rows", "out.csv.gz"], "Cannot write out.csv.gz"),
        (["--json"], "Cannot write the output"),
    ],
)
def test_a_full_disk_is_named_and_leaves_nothing(arguments, match, tmp_path):
    limited = "import resource, riskfit.cli; resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300)); riskfit.cli.main()"
    command = [sys.executable, "-B", "-c", limited, "fit", written(TEXT), "y ~ x", *arguments]
    with open("printed", "w") as printed:
        done = subprocess.run(command, stdout=printed, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and re.fullmatch(f"Error: .*{match}.*\n", done.stderr), done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "printed"]


@pytest.mark.parametrize("kind", ["csv", "dat", "xlsx", "parquet", "feather", "dta", "sav", "rds"])
def test_damaged_files_give_a_result_or_our_error(kind):
    rng, data = np.random.default_rng(0), DATA[:30].assign(day=pd.Timestamp("2024-01-31"))
    writers = {
        "csv": lambda path: data.to_csv(path, index=False),
        "dat": lambda path: written(DATA[:30].to_string(), path),
        "sav": lambda path: pyreadstat.write_sav(data, path),
        "dta": data.to_stata,
        "xlsx": data.to_excel,
        "parquet": data.to_parquet,
        "feather": data.to_feather,
        "rds": lambda path: written(gzip.decompress((FORMATS / "kinds.rds").read_bytes()), path),
    }
    writers[kind](f"whole.{kind}")
    with open(f"whole.{kind}", "rb") as file:
        whole, outcomes = file.read(), set()
    for _ in range(FUZZED):
        content = bytearray(whole)
        for at in rng.integers(len(content), size=rng.integers(1, 4)):
            content[at : at + rng.choice([0, 1, 1, 1, 40])] = [rng.choice([*b'",\n;\t -.e9\0', rng.integers(256)])]
        for opened in (rf.read, rf.stream, str):
            try:
                outcomes.add(
                    type(
                        rf.fit("y ~ day" if kind == "rds" else "y ~ .", opened(written(bytes(content), f"part.{kind}")))
                    )
                )
            except rf.RiskfitError:
                outcomes.add(rf.RiskfitError)
    assert rf.RiskfitError in outcomes


def test_real_rows_are_not_taken_for_summaries(monkeypatch):
    monkeypatch.setattr(tidying, "OPENING_CELLS", 100)
    for ratings in (["Poor"] * 60 + ["Good"] * 50 + ["Average"] * 10, ["Poor", "Good"] * 59 + ["Good", "Average"]):
        is_clean(written(DATA.assign(c=ratings).to_csv(index=False)))
    rows = [[*DATA], *([*row] for row in DATA.to_numpy())]
    rows[-1] += [None, "Total", 5]
    is_clean(workbook(rows))
    with pytest.warns(rf.RiskfitWarning, match="Left out the summary row 'Total'"):
        assert len(EXPECTED.predict(written(TEXT + "9,9,Total,9\n"))) == 120


def test_years_of_two_digits():
    def dated(first, spelling):
        days = pd.date_range(first, periods=120, freq="70D")
        return days, written(DATA.assign(x=days.strftime(spelling)).to_csv(index=False))

    for spelling in ("%m/%d/%y", "%d-%b-%y", "%y-%m-%d"):
        days, path = dated("1967-07-01", spelling)
        assert rf.read(path).x.tolist() == days.tolist()
    is_refused(dated("1925-01-01", "%d/%m/%y")[1], "century")
    days, path = dated("2001-01-01", "%y-%m-%d")
    assert rf.read(path, dates="ymd").x.tolist() == days.tolist()


@pytest.mark.parametrize(
    ("cells", "match"),
    [
        (["1:02:10", "59:30"] * 60, "hours or minutes"),
        ([f"{at}:30:00" for at in range(119)] + ["DNF"], "durations, and also 'DNF'"),
        ([f"{at} kg" for at in range(119)] + ["unknown"], "in kg, and also 'unknown'"),
        (["31/02/2020", *pd.date_range("2020-01-01", periods=119).strftime("%d/%m/%Y")], "also '31/02/2020'"),
        (["16.5%", "17.2"] * 60, "mixes % and plain"),
        (["<0.5", *np.arange(119) / 7], "also '<0.5'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_odd_cell_is_named(cells, match):
    is_refused(written(DATA.assign(x=cells).to_csv(index=False)), match)


def test_a_list_in_one_column_sets_no_decimal_mark_for_another():
    path = written("y,x,choices\n" + "".join(f'{at % 7},{at % 5 + 1}.620,"1,2"\n' for at in range(30)))
    is_refused(path, "1.620 could be a decimal or thousands", "y ~ x")
    path = written("y,x\n" + "".join(f'{at % 7},"{at % 5 + 1},620"\n' for at in range(30)))
    assert "read 1,620 as thousands" in message(rf.fit("y ~ x", path), "file")


def test_a_late_word_among_many_numbers_is_named(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200_000)
    for word in ("refused", '"0,5"'):
        text = "y,x\n" + "".join(f"1,{at}.5\n" for at in range(70_000)) + f"2,{word}\n3,4\n"
        is_refused(written(text), "and also '(refused|0,5)'", "y ~ x")


def test_numpys_header():
    for separator in ", ":
        np.savetxt("data.txt", DATA[["y", "x"]], delimiter=separator, header=separator.join("yx"))
        close(rf.fit("y ~ x", "data.txt").coef, rf.fit("y ~ x", DATA).coef)


def test_durations_pass_24_hours():
    pyreadstat.write_sav(pd.DataFrame({"t": [100_000.0, -60, np.nan]}), "t.sav", variable_format={"t": "TIME8"})
    close(rf.read("t.sav").t.dt.total_seconds(), [100_000, -60, np.nan])


@pytest.mark.parametrize("labels", [{1: "one", 3: "3 or more"}, {1: "2", 2: "3"}])
@pytest.mark.parametrize("term", ["c", "C(c)"])
def test_new_rows_that_all_have_labels_are_read_as_in_training(term, labels):
    for name, rows in (("train.sav", DATA), ("new.sav", DATA[DATA.c.isin(labels)])):
        pyreadstat.write_sav(rows, name, variable_value_labels={"c": labels})
    close(rf.fit(f"y ~ {term}", "train.sav").predict("new.sav"), rf.fit(f"y ~ {term}", DATA).predict(rows))
