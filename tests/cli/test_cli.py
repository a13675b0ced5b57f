import io
import json
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
from helpers import PENGUINS, close, simulated

import riskfit as rf
from riskfit.cli import main

FORMULA = "body_mass_g ~ species + flipper_length_mm"


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, arguments)])
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return err if status else out

    return run


def test_fit_save_and_predict(run, tmp_path):
    model, expected = tmp_path / "model.json", rf.fit(FORMULA, PENGUINS)
    found = json.loads(run("fit", PENGUINS, FORMULA, "--json", "--save", model, "--test", "species", "--metric", "r2"))
    assert (
        found["n"] == 342
        and found["diagnostics"][0]["code"] == "dropped"
        and set(found["risk"]) >= {"train", "trace", "loo"}
    )
    close(
        [found["coefficients"]["flipper_length_mm"]["se"], found["risk"]["loo"]["high"]],
        [expected.table().se.iloc[-1], expected.risk().high],
    )
    close(pd.read_csv(io.StringIO(run("predict", model, PENGUINS))), expected.predict(PENGUINS))
    run("predict", model, PENGUINS, "-o", tmp_path / "out.parquet", "--keep", "island", "--stream")
    assert list(pd.read_parquet(tmp_path / "out.parquet")) == ["island", "estimate", "se", "low", "high"]
    assert json.loads(run("predict", model, PENGUINS, "--json"))[3]["estimate"] is None


def test_every_command_prints_words_and_json(run, tmp_path):
    for arguments, words, key in [
        (
            ("fit", PENGUINS, "species ~ bill_depth_mm", "--loss", "multinomial", "--penalty", "lasso"),
            "allowing for the tuning",
            "path",
        ),
        (
            ("fit", PENGUINS, "body_mass_g ~ a * flipper_length_mm^b", "--start", "a=0.1,b=2", "--derive", "2 * b"),
            "2 * b =",
            "derived",
        ),
        (
            ("fit", PENGUINS, FORMULA, "--loss", "quantile(0.9)", "--cluster", "island", "--cluster", "year"),
            "new clusters",
            "risk",
        ),
        (("select", PENGUINS, "body_mass_g ~ poly(bill_depth_mm, {d})", "--grid", "d=0..3"), "flatters", "choice"),
        (("compare", PENGUINS, FORMULA, "body_mass_g ~ sex"), "worse", "models"),
        (("plan", PENGUINS, FORMULA, "--excess", "500"), "Estimation error", "advice"),
        (("lab", "toy", "--reps", "100", "--figure", tmp_path / "toy.svg"), "optimism", "table"),
    ]:
        assert words in run(*arguments)
        assert json.loads(run(*arguments, "--json"))[key]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("fit", "absent.csv", FORMULA), "no file absent.csv"),
        (("fit", PENGUINS, "body_mass ~ sex"), "Did you mean 'body_mass_g'"),
        (("fit", PENGUINS, FORMULA, "--save", PENGUINS), "already an input"),
        (("fit", PENGUINS, FORMULA, "--report", "absent/r.html"), "does not exist"),
        (("fit", PENGUINS, FORMULA, "--level", "95"), "level"),
        (("predict", PENGUINS, PENGUINS), "Cannot load"),
    ],
)
def test_bad_input_is_one_message_and_status_2(run, arguments, words):
    message = run(*arguments, status=2)
    assert words in message and message.count("\n") == 1


def test_users_text_stays_text(run, tmp_path):
    data = simulated(60)
    data.assign(g=data.g.map({"a": "=1+1", "b": "[red]", "c": "\x1b[2J"})).to_csv(tmp_path / "data.csv", index=False)
    printed = run("fit", tmp_path / "data.csv", "y ~ 0 + g", "--save", tmp_path / "model.json")
    assert "g[[red]]" in printed and "\x1b" not in printed
    assert "\n'=1+1," in run("predict", tmp_path / "model.json", tmp_path / "data.csv", "--keep", "g")


def test_help_needs_no_numpy_and_stdin_is_read():
    command = [sys.executable, "-X", "importtime", "-m", "riskfit"]
    assert "numpy" not in subprocess.run([*command, "--help"], capture_output=True, text=True, check=True).stderr
    done = subprocess.run(
        [*command, "fit", "-", FORMULA], input=PENGUINS.read_text(), capture_output=True, text=True, check=True
    )
    assert "342 of 344 rows" in done.stdout and " numba\n" not in done.stderr


def test_an_interrupt_leaves_no_partial_file(tmp_path):
    data = simulated(300_000)
    data.to_parquet(tmp_path / "data.parquet")
    rf.fit("y ~ x", data[:100]).save(tmp_path / "model.json")
    command = [sys.executable, "-m", "riskfit", "predict", "model.json", "data.parquet", "--stream", "-o", "out.csv"]
    restore = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, preexec_fn=restore) as process:
        while not list(tmp_path.glob(".*part*")) and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode and sorted(path.name for path in tmp_path.iterdir()) == ["data.parquet", "model.json"]
