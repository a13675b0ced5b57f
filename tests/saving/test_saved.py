"""Every released format opens whole, and a damaged file gives our own error."""

import contextlib
import hashlib
import json
import pickle
import warnings

import numpy as np
import pytest
from helpers import PENGUINS, ROOT, close, refused
from hypothesis import given, settings
from hypothesis import strategies as st
from saved.kinds import DATA, KINDS, answers

import riskfit as rf

FIRST, SECOND = ROOT / "tests" / "saved" / "1", ROOT / "tests" / "saved" / "2"


def says_what_it_said(fit, name, folder=FIRST):
    found, said = answers(fit, KINDS[name][2]), json.loads((folder / "answers.txt").read_text())[name]
    assert found.keys() == said.keys()
    for part, values in found.items():
        np.testing.assert_allclose(values, said[part], 1e-9, 1e-12, err_msg=part)


@pytest.mark.parametrize("path", sorted(SECOND.glob("*.json")), ids=lambda path: path.stem)
def test_a_version_2_model_opens_whole(path):
    says_what_it_said(rf.load(path), path.stem, SECOND)
    says_what_it_said(rf.load(path, data=KINDS[path.stem][1]), path.stem, SECOND)


@pytest.mark.parametrize("name", KINDS)
def test_a_version_1_model_opens_whole(name, tmp_path):
    _, data, _, arrays = KINDS[name]
    loaded = rf.load(FIRST / f"{name}.json")
    says_what_it_said(loaded, name)
    loaded.save(tmp_path / "again.json")
    assert str(rf.load(tmp_path / "again.json")) == str(loaded)
    assert loaded.rows_needed(excess=1e-4).value > 0
    if data is None:
        return
    assert loaded.rows_needed(slope=0.9).low > 0
    attached = rf.load(FIRST / f"{name}.json", data=data, **arrays)
    says_what_it_said(attached, name)
    rows = attached.rows()
    mass = {"probit": DATA.w, "huber": DATA.w, "clusters": DATA.w, "array": DATA.w, "tweedie": DATA.c}.get(name)
    close(np.average(rows.loss, weights=mass), loaded.risk("train").value, 1e-6)
    if not loaded.to_dict()["path"] and name not in ("time", "lag", "smooth"):
        assert np.average(rows.loo_loss, weights=mass) == pytest.approx(
            loaded.risk().value, rel=0.3 if "lasso" in name else 0.02
        )
    attached.save(tmp_path / "again.json")
    assert str(rf.load(tmp_path / "again.json")) == str(attached)


def test_a_loss_that_the_first_release_pickled_opens():
    huber = b"criskfit.losses.regression\nHuber\n)\x81}(Vk\nF2.0\nVthreshold\nNVlearnt\n\x89ub."
    counts = b"criskfit.losses.deviances\nNegativeBinomial\n)\x81}(Vtheta\nF3.0\nVlearnt\n\x89ub."
    assert pickle.loads(huber) == rf.huber(2) and pickle.loads(counts) == rf.negative_binomial(3)


def test_a_version_1_penalised_model_says_what_its_intervals_are_for():
    make, data, *_ = KINDS["ridge"]
    loaded = rf.load(FIRST / "ridge.json")
    assert loaded.table().p.isna().all() and "for the shrunken coefficients" in " ".join(str(loaded).split())
    with refused("data="):
        loaded.test("g")
    close(rf.load(FIRST / "ridge.json", data=data).table(), make().table())


def test_a_version_1_model_with_clusters_and_a_file():
    data, path = rf.read(PENGUINS), FIRST / "penguins.json"
    loaded = rf.load(path)
    fresh = rf.fit(loaded.to_dict()["model"], data, loss=loaded.loss, cluster="island")
    close(loaded.predict(data).estimate, fresh.predict(data).estimate, 1e-5)
    close(rf.load(path, data=data).cov("HC0"), fresh.cov("HC0"), 1e-5)
    assert "mid-range" in loaded.plot("effects").get_suptitle()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    formula = "y ~ spline(x, df=2) + poly(z, 2) * g + offset(o)"
    rf.fit(formula, DATA, loss="huber", cluster="firm").save(folder / "plain.json")
    rf.fit("count ~ x + g", DATA, loss="poisson", penalty=rf.ridge()).save(folder / "tuned.json")
    paths = [folder / "plain.json", folder / "tuned.json", FIRST / "clusters.json", FIRST / "tuned_lasso.json"]
    return folder / "damaged.json", [path.read_text() for path in paths]


def sealed(model):
    """With a checksum that matches, so that the loader itself meets the damage."""
    content = {key: own for key, own in json.loads(json.dumps(model), parse_int=float).items() if key != "sha256"}
    return json.dumps(model | {"sha256": hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()})


def test_only_the_checksum_tells_an_edit(models):
    path, (text, *_) = models
    model = json.loads(text)
    model["theta"]["$array"][0] = 7.0
    path.write_text(json.dumps(model))
    with refused("changed since"):
        rf.load(path)
    path.write_text(sealed(model))
    assert rf.load(path).coef["Intercept"] == 7


@settings(derandomize=True, database=None, deadline=None, max_examples=600)
@given(st.randoms(use_true_random=True))
def test_a_damaged_model_gives_our_own_error(models, rng):
    path, texts = models
    node = model = json.loads(rng.choice(texts))
    while True:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not node[key] or not isinstance(node[key], dict | list) or rng.random() < 0.15:
            break
        node = node[key]
    node[key] = rng.choice([None, -1, 7, 10**30, 0.5, "", "__import__('os')", [], [[]], {}, True])
    path.write_text(sealed(model))
    with contextlib.suppress(rf.RiskfitError), warnings.catch_warnings(action="ignore", category=rf.RiskfitWarning):
        fit = rf.load(path)
        assert str(fit) and fit.to_dict() and len(fit.predict(DATA)) == len(DATA)
        assert fit.derive("exp(Intercept)") and fit.rows_needed(excess=0.1) and len(fit.learning_curve())
        assert len(fit.predict(DATA, "outcome")) == len(DATA)
