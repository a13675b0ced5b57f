"""`python validation/mutants.py [word ...]` makes one plausible mistake at a time, and checks that a test fails.

Each is made in a temporary copy of src. Words choose the mistakes whose name or file has one of them.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent

# file -> (the mistake, the tests that catch it, the text, its replacement)
MISTAKES = {
    "losses/kinked.py": [
        ("double the bandwidth", "intervals", "return 0.9 * residual_scale", "return 1.8 * residual_scale"),
        ("no note on an exact kinked fit", "standard_errors", "train <= EXACT_FIT *", "train < -EXACT_FIT *"),
    ],
    "evaluation/auc.py": [
        ("double the AUC's standard error", "metrics", "se = np.sqrt(variance +", "se = 2 * np.sqrt(variance +"),
        ("z for the AUC", "metrics", "critical(level, df)", "critical(level, np.inf)"),
        ("one side for a perfect AUC", "standard_errors", "((1 - level) / 2) **", "(1 - level) **"),
    ],
    "inference/wald.py": [
        (
            "no Hotelling's correction",
            "intervals",
            "statistic * (df - count + 1) / df, df - count + 1",
            "statistic, df",
        ),
        ("no Bonferroni in a term's test", "intervals", "min(self.searched * float(", "min(float("),
        (
            "no Bonferroni in derive",
            "intervals",
            "critical(self.level(level), self._df(weights))",
            "critical(level, self._df(weights))",
        ),
    ],
    "data/units.py": [
        ("a fold's search keeps all the blocks", "time", "round(self.count * times / self.times)", "self.count"),
        ("refits see their own block", "time", "np.cumsum(chosen) == 0", "np.cumsum(chosen) - chosen == 0"),
        ("refits see later blocks", "time", "np.cumsum(chosen) == 0", "~chosen"),
        (
            "blocks ignore the lag",
            "standard_errors",
            "default_lag(times) if lag is None else lag",
            "default_lag(times)",
        ),
    ],
    "inference/unit_influence.py": [
        ("one step sees later blocks", "time", "np.cumsum(own[latest_first], axis=0)", "own[latest_first]"),
        (
            "one step sees its own block",
            "time",
            "np.cumsum(own[latest_first], axis=0)",
            "np.cumsum(own[latest_first], axis=0) - own[latest_first]",
        ),
    ],
    "intervals.py": [
        ("a difference ignores skewness", "comparing", "estimate._replace(tail_scale=0.0).ends(level)[1]", "-np.inf"),
        ("skewness may narrow a difference", "comparing", "estimate.symmetric().ends(level)[1]", "-np.inf"),
        ("a difference has no unseen tail", "comparing", "np.hypot(seen, _unseen(", "np.hypot(seen, 0 * _unseen("),
        (
            "a difference's ends are swapped",
            "selection",
            "reach(down), up.mean + reach(up)",
            "reach(up), up.mean + reach(down)",
        ),
        ("a tail forgets counts", "losses", "if count is not None:", "if False:"),
        ("a tail forgets weights", "standard_errors", "mass / self.weights[1:].mean()", "mass"),
        ("no cap on a tail's index", "comparing", "np.minimum(index, HEAVIEST)", "index"),
        ("df ignores unequal weights", "leaving_out", "np.minimum(n, self.effective_n)", "n"),
    ],
    "evaluation/held_out.py": [
        ("blocks are independent", "standard_errors", "(1 + persistence) / (1 - persistence)", "1.0"),
        ("blocks' autocorrelation stays biased", "standard_errors", " + 2 / len(means)", ""),
        ("no cap on blocks' persistence", "standard_errors", "0, MOST_PERSISTENT", "0, 0.999"),
        (
            "clusters count alike",
            "leaving_out",
            "Moments.of(total / mass, mass / mass.mean())",
            "Moments.of(total / mass)",
        ),
    ],
    "inference/serial.py": [
        ("more cosines at most", "standard_errors", "COSINE_RATE = 0.4", "COSINE_RATE = 0.6"),
        ("cosines' autocorrelation stays biased", "standard_errors", " + 2 / length", ""),
        ("cosines ignore the residuals", "standard_errors", "_persistence(gradients), ", ""),
        ("cosines ignore the scores", "standard_errors", "_persistence(scores), ", ""),
        ("cosines ignore sums of times", "time", "while not summed or len(scores) >= FEWEST_SUMS", "while not summed"),
        ("sums count unless clear", "intervals", "persistence > CLEAR / np.sqrt(length)", "True"),
        ("scores in time forget weights", "standard_errors", "times(piece.mass, local.gradient)", "local.gradient"),
    ],
    "inference/prediction.py": [
        (
            "a band has normal tails",
            "standard_errors",
            "largest /= np.sqrt(rng.chisquare(df, BAND_DRAWS) / df)",
            "pass",
        ),
        ("a band is one-sided", "inference", "np.abs(directions @ own)", "(directions @ own)"),
        (
            "no Bonferroni in a band",
            "intervals",
            "self.wald.level(self.level), self._derivatives",
            "self.level, self._derivatives",
        ),
        (
            "no Bonferroni in a prediction",
            "intervals",
            "found.reach(self.wald.level(self.level),",
            "found.reach(self.level,",
        ),
        (
            "a class's interval is not rescaled",
            "standard_errors",
            "reach /= np.maximum(shares * (1 - shares), 1e-300)",
            "pass",
        ),
        (
            "an interval may miss the shrunken prediction",
            "intervals",
            "np.minimum(low, found[0]), np.maximum(high, found[0])",
            "low, high",
        ),
    ],
    "inference/estimates.py": [
        ("a prediction's se stays on the link scale", "against_r", "self.se * derivative(values)", "self.se"),
    ],
    "evaluation/resampling.py": [
        ("the bootstrap's optimism is halved", "standard_errors", "float(np.mean(gaps))", "float(np.mean(gaps)) / 2"),
        (
            "the bootstrap ignores clusters",
            "standard_errors",
            "        if units is None:\n            drawn",
            "        if True:\n            drawn",
        ),
        (
            "the bootstrap forgets counts",
            "standard_errors",
            "counts / counts.sum()",
            "np.full(len(counts), 1 / len(counts))",
        ),
        (
            "folds ignore the seed",
            "standard_errors",
            "uniform(block.index // folds, seed)",
            "uniform(block.index // folds, 0)",
        ),
    ],
    "evaluation/evaluation.py": [
        ("folds have no pair variance", "standard_errors", "pair_variance=pair_variance)", "pair_variance=0.0)"),
    ],
    "inference/sandwich.py": [
        ("the trace ignores clusters", "standard_errors", 'self.covariance("CR0")', 'self.covariance("HC0")'),
    ],
    "inference/criteria.py": [
        ("AIC forgets weights", "against_r", "np.log(block.weight) / 2", "0 * block.weight"),
        (
            "TIC omits the noise's parameter",
            "standard_errors",
            "likelihood.per_loss + likelihood.extra",
            "likelihood.per_loss",
        ),
        ("BIC counts one row fewer", "against_r", "np.log(n)", "np.log(n - 1)"),
        ("j forgets weights", "standard_errors", "times(block.weight, local.gradient)", "local.gradient"),
        ("k omits the penalty", "penalties", "problem.in_columns.penalised(hessian)", "hessian"),
    ],
    "inference/diagnostics.py": [
        ("no note on high leverage", "standard_errors", "if len(high) and", "if False and"),
        (
            "dependence is noted by chance",
            "standard_errors",
            "max(LEAST_AUTOCORRELATION, AUTOCORRELATION_Z / np.sqrt(bound.census.n_rows))",
            "LEAST_AUTOCORRELATION",
        ),
    ],
    "evaluation/metrics.py": [
        ("a metric has no pair variance", "metrics", "inflation=inflation", "inflation=1.0"),
        ("one side for no errors", "standard_errors", "((1 - level) / 2) **", "(1 - level) **"),
        ("R²'s constant is not left out", "inference", "if held.pair_variance else 0.0", "if False else 0.0"),
    ],
    "evaluation/comparing.py": [
        ("a comparison has no pair variance", "comparing", "down, _pair_variance(*pair), level", "down, 0.0, level"),
        ("a reference has no pair variance", "comparing", "0.0 if pair is None else _pair_variance(*pair)", "0.0"),
        ("pair variances do not cancel", "comparing", " - 2 * cross", ""),
        ("a row is paired with itself", "comparing", " - found[3]", ""),
        ("pair variance forgets counts", "comparing", "pair[0].counts", "np.ones(len(pair[0]))"),
        ("pair variance ignores clusters", "comparing", "if ours.of_units is not None and", "if False and"),
        ("no Bonferroni among models", "selection", " / len(rest)", ""),
        ("the noisiest setting is shared", "leaving_out", "min(losses, key=", "max(losses, key="),
    ],
    "learners/lasso_paths.py": [
        ("no check on folds", "paths", "if is_crowded(best.solution)", "if False"),
        ("folds keep the whole penalty", "paths", "np.sqrt(fold.n / problem.n) * ", ""),
        ("the check on folds forgets counts", "paths", "block.masses.sum()", "len(block)"),
        ("the path is not smoothed", "paths", "usable.sum() < FEWEST_SMOOTHED", "True"),
        ("the path starts too low", "multinomial", "* ABOVE_ENTRY or", "/ 2 or"),
        ("the far end is not looked at", "penalties", "if far_end > last.loo", "if True"),
        (
            "the path stops at its grid's end",
            "paths",
            "best.strength > INSIDE_GRID",
            "True or best.strength > INSIDE_GRID",
        ),
    ],
    "learners/ridge_paths.py": [
        ("double a ridge path's se", "paths", "se = np.sqrt(", "se = 2 * np.sqrt("),
        ("a ridge path's df forgets counts", "paths", "-block.counts @ left", "-left.sum(axis=0)"),
        ("a ridge path stops short of one se", "paths", "if past and not low:", "if past:"),
        ("a ridge path's last step goes astray", "paths", "step * (left - right)", "step * (right - left)"),
    ],
    "learners/paths.py": [
        ("double a candidate's se", "paths", "        risk.se,", "        2 * risk.se,"),
        ("candidates are scored by rows", "penalties", "if is_own and units is None else", "if is_own else"),
    ],
    "learners/tuning.py": [
        ("two standard errors for one", "paths", "best.loo + best.se", "best.loo + 2 * best.se"),
        ("smooths get one round", "paths", "1 if len(references) == 1 else MOST_ROUNDS", "1"),
    ],
    "learners/search.py": [
        (
            "folds do not tune again",
            "time",
            "predictor_of(tune(problem.on_rows(view), units).solution)",
            "self.winner.fit(view)",
        ),
        ("folds forget the rule", "paths", "choose(scores, self.rule)", 'choose(scores, "min")'),
    ],
    "learners/training.py": [
        ("candidates get no refits", "leaving_out", "refits=True", "refits=False"),
    ],
    "evaluation/learning_curve.py": [
        ("own error has one tail", "planning", "0, 1)) / 2", "0, 1))"),
        (
            "a forecast ignores its own error",
            "planning",
            "_, least, most = error.bounds(level)",
            "least = most = error.mean",
        ),
        (
            "rows for a risk ignore its error",
            "planning",
            "floor.value, floor.low, floor.high",
            "floor.value, floor.value, floor.value",
        ),
        ("a simpler rival never improves", "planning", "simpler.mean * (simpler.share_at(sizes) - 1)", "0"),
        (
            "rows to win have swapped ends",
            "planning",
            "first(lead.high), first(lead.low)",
            "first(lead.low), first(lead.high)",
        ),
    ],
    "learners/estimation_error.py": [
        ("own error's shape is doubled", "planning", "shape = total**2", "shape = 2 * total**2"),
        (
            "double estimation error's se",
            "planning",
            "np.sqrt(max(variance, 0.0)) / (2 * solution.n)",
            "np.sqrt(max(variance, 0.0)) / solution.n",
        ),
        ("estimation error ignores clusters", "planning", "if sandwich.unit_influence is None:", "if True:"),
        (
            "estimation error's se in time is halved",
            "planning",
            "2 * np.sum(products * products.T) / df",
            "np.sum(products * products.T) / df / 2",
        ),
        ("estimation error has no cap", "planning", "if mean > room:", "if False:"),
        ("df counts every class", "planning", "rows.df / outputs_of(solution)", "rows.df"),
    ],
    "learners/reference.py": [
        (
            "a reference is credited with estimation error",
            "planning",
            'gap.value - self._fitted.summary("estimation").mean',
            "gap.value",
        ),
        ("the contest forgets weights", "planning", "weights=block.weight, ", ""),
        ("the contest forgets counts", "planning", "counts=block.count, ", ""),
        ("the contest forgets the offset", "planning", "offset=self.offset, ", ""),
        ("the contest forgets clusters", "planning", "cluster=cluster, ", ""),
        ("the contest forgets time", "planning", ", time=block.time", ""),
        ("the contest keeps estimation error", "planning", "gap.value - own", "gap.value"),
        ("the contest's folds count as all the rows", "planning", "error.n * (1 - 1 / FOLDS)", "error.n"),
        ("the contest ignores this fit's luck", "planning", " + 2 * own**2 / error.shape", ""),
        ("the reference has no products", "planning", ", *products[:MOST_PRODUCTS]", ""),
        ("the reference has no splines", "planning", "for df in SPLINE_DFS", "for df in ()"),
        ("shrinkage omits estimation error", "planning", " - _estimation_error(self.base).mean", ""),
    ],
    "evaluation/regret.py": [
        (
            "approximation error has no margin",
            "regret",
            "gap.value - critical(self.level, gap.df) * gap.se",
            "gap.value",
        ),
        ("advice forgets shrinkage", "planning", "self.estimation.value + shrunk", "self.estimation.value"),
        ("advice always prefers a richer model", "planning", "if found > data:", "if found > 0:"),
        ("advice always wants more data", "planning", "data > NOTABLE_GAIN * abs(self.risk.value)", "True"),
    ],
    "learners/outside.py": [
        ("an estimator gets no weights", "planning", "if rows.mass is not None and", "if False and"),
    ],
    "evaluation/subsampling.py": [
        ("subsamples score their own rows", "planning", "1 - drawn / pool.counts", "np.ones(len(pool))"),
        ("subsamples forget weights", "planning", "(pool.masses * left)", "left"),
        (
            "subsamples split clusters",
            "planning",
            "        if units is None:\n            drawn",
            "        if True:\n            drawn",
        ),
        ("subsamples' noise is ignored", "planning", "np.std(gaps, ddof=1)", "0"),
        ("subsamples' interval does not grow", "planning", "growth = value / now.value if", "growth = 1.0 if"),
    ],
    "learners/slope.py": [
        ("the slope's signal keeps its noise", "slope", "SlopeForecast(wald - slopes,", "SlopeForecast(wald,"),
        ("the slope's signal includes the offset", "slope", "local.eta - local.block.offset", "local.eta"),
        ("the slope's range uses z", "planning", "critical(level, self.df)", "critical(level, np.inf)"),
        ("overfitting ignores the third derivative", "planning", " + terms.skew", ""),
    ],
}


def run_tests(source, names):
    """pytest's exit code: 0 if all pass, and 1 if one fails."""
    files = [path for name in names for path in (ROOT / "tests").rglob(f"test_{name}.py")]
    command = [sys.executable, "-B", "-m", "pytest", "-x", "-p", "no:cacheprovider", *files]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(source)}, capture_output=True
    ).returncode


def verdict(source, file, tests, old, new):
    path = source / "riskfit" / file
    text = path.read_text(encoding="utf-8")
    if text.count(old) != 1:
        return "out of date"
    path.write_text(text.replace(old, new), encoding="utf-8")
    code = run_tests(source, [tests])
    path.write_text(text, encoding="utf-8")
    return {0: "survived", 1: "caught"}.get(code, "did not run")


def main(words):
    chosen = [
        (name, file, tests, old, new)
        for file, mistakes in MISTAKES.items()
        for name, tests, old, new in mistakes
        if not words or any(word in name or word in file for word in words)
    ]
    if not chosen:
        sys.exit("No mistake has any of those words.")
    with tempfile.TemporaryDirectory() as folder:
        source = shutil.copytree(ROOT / "src", Path(folder) / "src", ignore=shutil.ignore_patterns("__pycache__"))
        if run_tests(source, sorted({tests for _, _, tests, _, _ in chosen})):
            sys.exit("The tests fail without any mistake.")
        caught = 0
        for name, *mistake in chosen:
            found = verdict(source, *mistake)
            caught += found == "caught"
            print(f"{found:<12}{name}", flush=True)
    print(f"{caught} of {len(chosen)} caught")
    sys.exit(caught < len(chosen))


if __name__ == "__main__":
    main(sys.argv[1:])
