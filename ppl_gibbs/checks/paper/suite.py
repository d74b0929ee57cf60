"""The checks of the paper suite, and a verdict on each of the paper's claims."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats

from ppl_gibbs.analytic import limits
from ppl_gibbs.comparison.judge import within
from ppl_gibbs.errors import InputError
from ppl_gibbs.jobs.runner import seed_for
from ppl_gibbs.problem.features import moments
from ppl_gibbs.report.record import Check, Finding, Table

from .. import limit
from ..jobs import covariance_terms
from ..settings import PaperSettings
from ..suite import Suite
from . import jobs, setups
from .setups import COPIES, LINEAR, MATCHED, NARROW, PRIOR, QUADRATIC, RANK, RATIOS, SIZES, UNIT

type Verdicts = Iterator[Check | Finding]

# Lemma 3 is a limit: at finite n, the mean term differs from it by up to this many nats divided by n.
_BIAS_TIMES_N = 1.5


def _finding(claim: str, holds: list[Any], evidence: str, table: Table | None = None) -> Finding:
    """`holds` has a truth value for each setting in which the claim was examined."""
    verdict: Any = "holds" if all(holds) else "holds in part" if any(holds) else "fails"
    return Finding(claim=claim, verdict=verdict, evidence=evidence, table=table)


def _where(holds: dict[str, Any]) -> str:
    sentences = [
        f"It {verb} with the {'; the '.join(names)}."
        for verb, truth in [("holds", True), ("fails", False)]
        if (names := [name for name, value in holds.items() if bool(value) == truth])
    ]
    return " ".join(sentences)


class PaperSuite(Suite):
    def __init__(self, paper: PaperSettings):
        if paper.widest < max(2 * paper.n, paper.teacher_width):
            raise InputError("The setting widest must be at least 2n, and at least teacher_width.")
        title = "Gibbs-based information criteria (Chen, Bu and Wornell), reproduced"
        super().__init__(title, paper.model_dump(), paper.seed, 40 + 16 * paper.classification_seeds)
        self.paper = paper
        self.large_n = setups.LARGE_FACTOR * paper.n
        self.theorem_1 = limits.theorem_1(RATIOS, paper.ridge).covariance_term

    def plan(self) -> None:
        paper = self.paper
        for activation in (*setups.LARGE_ACTIVATIONS, "quadratic"):
            self.add(
                f"Lemma 3, {activation}",
                covariance_terms,
                n=self.large_n,
                ridge=paper.ridge,
                activation=activation,
                draws=1 if activation == "quadratic" else setups.LARGE_DRAWS,
            )
        for activation in setups.FIGURE_ACTIVATIONS:
            self.add(f"Figure 3, {activation}", jobs.covariance, paper=paper, activation=activation)
        for model in setups.OTHER_LIKELIHOODS:
            shared = {"paper": paper, "model": model, "data_seed": seed_for(self.seed, model)}
            self.add(f"analytic, {model}", jobs.analytic, **shared)
            for index in range(paper.classification_seeds):
                self.add(f"sampled, {model} {index + 1}", jobs.sampled_widths, **shared, index=index)
        self.add("map over p and λ", jobs.width_and_ridge, paper=paper)
        for name, changes in setups.teachers(paper).items():
            self.add(name, jobs.sweep, paper=paper, **changes)
        self.add("sampled evidences", jobs.sampled, paper=paper)
        for name, (p, beta) in setups.proposition_2_cases(paper).items():
            self.add(name, jobs.proposition_2, paper=paper, p=p, beta=beta)
        self.add("Lemma 2", jobs.lemma_2, paper=paper)
        self.add("Lemma 1", jobs.lemma_1)
        self.add("classical limit", jobs.growth)
        self.add("Laplace's error", jobs.laplace_errors)
        self.add("entropies", jobs.entropies)

    def recovered(self, teacher: str, criterion: str) -> int:
        """In how many seeds the criterion's choice is within 10% of the true width."""
        choices = np.array(self.results[teacher]["choices"][criterion])
        true_width = setups.teachers(self.paper)[teacher].get("teacher_width", self.paper.teacher_width)
        return int(np.sum(np.abs(choices / true_width - 1) <= 0.1))

    def against_lemma_3(self, activation: str) -> tuple[Any, Any]:
        """The simulated covariance terms, a row for each draw, and their limits."""
        lemma = limits.lemma_3(RATIOS, self.paper.ridge, moments(activation), 2, self.large_n)
        return np.array(self.results[f"Lemma 3, {activation}"]["terms"]), lemma.covariance_term

    def assess(self) -> Verdicts:
        yield from self._curves()
        yield from self._descent()
        yield from self._selection()
        yield from self._spectra()
        yield from self._lemmas()
        yield from self._proposition_2()
        yield from self._classical_limit()
        for model in setups.OTHER_LIKELIHOODS:
            yield from self._other_likelihood(model)

    def _other_likelihood(self, model: str) -> Verdicts:
        run, widths = self.results[f"analytic, {model}"], setups.analytic_widths(self.paper)
        tables, curve = run["analytic"], run["limit"]
        for index, rows in enumerate(self.runs(f"sampled, {model} ").values()):
            for p, sampled in zip(setups.sampled_widths(self.paper), rows, strict=True):
                at = {key: values[widths.index(p)] for key, values in tables[index].items()}
                analytic = at | {
                    "log_partition": at["log_evidence"],
                    "reasons": [at["reasons"]] * (not at["reliable"]),
                }
                name = f"{model}, data set {index + 1}, p = {p}, sampled against analytic"
                yield from self.judge.against_analytic(name, sampled, analytic)
        runs = [
            limit.record(
                {key: values[curve["p"].index(p)] for key, values in curve.items()},
                self.paper.n,
                self.paper.n,
            )
            | {
                "simulated": {key: [table[key][place] for table in tables] for key in limit.TERMS},
                "doubted": sum(not table["reliable"][place] for table in tables),
            }
            for place, p in enumerate(widths)
        ]
        yield from limit.checks(self.judge, f"{model}, analytic against the limit", runs)

    def _mean_is(
        self, name: str, values: Any, expected: float, allowance: float = 0, most_se: float = 0.05
    ) -> Check:
        """`allowance` is for a known finite-size bias."""
        se = float(stats.sem(values))
        threshold = self.judge.threshold(len(values) - 1)
        return self.judge.near(
            name, float(np.mean(values)), expected, se, threshold, most_se, allowance=allowance
        )

    def _curve(self, teacher: str, key: str) -> Any:
        return np.array(self.results[teacher]["curves"][key]["mean"])

    def _curves(self) -> Verdicts:
        sampled = self.results["sampled evidences"]
        linear = self.results[LINEAR]
        for p, run in zip(setups.marked_widths(self.paper), sampled["runs"], strict=True):
            name = f"sampled evidence on the curve, p = {p}"
            yield self.judge.estimate(name, run, sampled["exact"][p - 1])
        ratios = np.mean(np.divide(linear["drawn"], linear["test_risk"]), axis=1)
        yield self._mean_is("real Gibbs draws have the closed-form test risk (ratio)", ratios, 1.0)
        gap = np.abs(np.subtract(linear["bic_minus"], linear["bic_plus"])).max()
        detail = "the largest difference between singular values and QR; rounding only"
        yield within("BIC⁻ equals BIC⁺", gap, 0.0, 1e-8, detail)

    def _descent(self) -> Verdicts:
        n = self.paper.n
        none = "has no peak near n"

        def peak(values: Any) -> str:
            low, high = n // 2, min(3 * n // 2, len(values))
            top = low + int(np.argmax(values[low:high]))
            return (
                f"peaks at p = {top + 1}" if values[top] > 1.02 * max(values[low], values[high - 1]) else none
            )

        whole, l2 = (peak(self._curve(LINEAR, key)) for key in ("bic_plus", "l2_term"))
        evidence = f"With the linear teacher, BIC⁺ {whole}, and the ℓ₂ term {l2}."
        yield _finding(
            "BIC⁺ has no peak at p = n, although its ℓ₂ term does", [whole == none != l2], evidence
        )
        for key, whose in [("test_loss", "the posterior mean"), ("test_risk", "real Gibbs draws")]:
            holds, rows = {}, []
            for name in (LINEAR, QUADRATIC, UNIT, PRIOR):
                loss = self._curve(name, key)
                below, at, beyond = loss[: n - 1].min(), loss[n - 1], loss[n:].min()
                holds[name] = beyond < min(below, at)
                rows.append([name, below, at, beyond, loss[-1]])
            columns = [
                "setting",
                "best for p < n",
                "at p = n",
                "best for p > n",
                f"at p = {self.paper.widest}",
            ]
            yield _finding(
                f"The test loss of {whose} descends again beyond p = n, to below its best for p < n",
                list(holds.values()),
                _where(holds),
                Table(columns=columns, rows=rows),
            )

    def _selection(self) -> Verdicts:
        paper = self.paper
        counts = {name: self.recovered(name, "bic_plus") for name in (PRIOR, MATCHED, UNIT)}
        holds = {name: count > paper.seeds / 2 for name, count in counts.items()}
        yield _finding(
            f"BIC⁺ selects the true width, {paper.teacher_width}",
            list(holds.values()),
            f"That means within 10% in most seeds. {_where(holds)} With a linear teacher no width is true, "
            f"and the median choice is {np.median(self.results[LINEAR]['choices']['bic_plus']):.0f}.",
            Table(columns=["setting", f"seeds of {paper.seeds}"], rows=list(counts.items())),
        )
        bic, aic, narrow_bic = (
            np.median(self.results[name]["choices"][key])
            for name, key in [(PRIOR, "bic"), (PRIOR, "aic"), (NARROW, "bic")]
        )
        yield _finding(
            f"Classical BIC and AIC miss the true width, {paper.teacher_width}",
            [self.recovered(PRIOR, key) <= paper.seeds / 2 for key in ("bic", "aic")],
            f"With the {PRIOR}, and every width open to them, their median choices are {bic:.0f} and "
            f"{aic:.0f}. When the true width is {paper.n // 2}, below n, BIC's is {narrow_bic:.0f}.",
        )
        below = self._curve(LINEAR, "penalty") < self._curve(LINEAR, "gap")
        evidence = f"With the linear teacher it does at {below.sum()} of {len(below)} widths."
        yield _finding("KL/n can lie below the generalisation gap", [below.any()], evidence)
        changes = []
        for name in (LINEAR, PRIOR):
            ratio = self._curve(name + setups.ANISOTROPIC, "bic_plus") / self._curve(name, "bic_plus")
            changes.append(np.abs(ratio[paper.n // 2 :] - 1).max())
        yield _finding(
            "Anisotropic inputs change little",
            [change < 0.2 for change in changes],
            f"From p = n/2 on, the mean BIC⁺ changes by at most {changes[0]:.0%} (linear teacher) and "
            f"{changes[1]:.0%} (prior-drawn); below 20% counts as little.",
        )

    def _spectra(self) -> Verdicts:
        n = self.large_n
        ratios, misses = {}, []
        theorem = self.theorem_1[1]
        for activation in setups.LARGE_ACTIVATIONS:
            terms, predicted = self.against_lemma_3(activation)
            errors = terms - predicted
            ratios[activation] = theorem / terms[:, 1].mean()
            worst = max(errors.mean(axis=0), key=abs)
            se = stats.sem(errors).max()
            threshold = self.judge.threshold(2 * (len(errors) - 1), 3)
            misses.append(abs(worst))
            yield self.judge.near(
                f"Lemma 3 at n = {n}, {activation}: worst error",
                worst,
                0.0,
                se,
                threshold,
                1.5 / n,
                allowance=_BIAS_TIMES_N / n,
            )
        quadratic = self.results["Lemma 3, quadratic"]["terms"][0][1] / theorem
        evidence = (
            f"For the quadratic activation at p = n = {n}, the term is {quadratic:.4f} times the limit."
        )
        yield _finding(
            "Theorem 1 gives the covariance term's limit when E f′ = 0",
            [abs(quadratic - 1) < 20 / n],
            evidence,
        )
        listed = ", ".join(
            f"{ratio:.2f} times the simulated term for {name}" for name, ratio in ratios.items()
        )
        yield _finding(
            "The activation hardly matters, so Theorem 1 serves for any of them (Figure 3)",
            [abs(ratio - 1) < 0.1 for ratio in ratios.values()],
            f"At p = n = {n}, Theorem 1 is {listed}. Lemma 3 is within {max(misses):.1g} of it.",
        )

    def _lemmas(self) -> Verdicts:
        minimum, bic_plus = (self.results["Lemma 2"][key] for key in ("minimum", "bic_plus"))
        name = "Lemma 2: the numerical minimum of the information risk"
        yield (check := within(name, minimum, bic_plus, 1e-7, "the optimiser's accuracy"))
        yield _finding(
            "Lemma 2: the Gibbs posterior minimises E L_E + KL/β",
            [check.status == "pass"],
            "Minimising numerically over all Gaussians at p = 8, from the prior, ends "
            f"{abs(minimum - bic_plus):.0e} from −(log Z)/β.",
        )
        bounded = self.results["Lemma 1"]
        ratio = np.max(np.abs(bounded["gap"]["mean"]) / bounded["bound"])
        detail = "0–1 loss; a bound, so only 1 may not be passed"
        yield (check := within("Lemma 1: the largest gap over its bound", ratio, 0.0, 1.0, detail))
        yield _finding(
            "Lemma 1: the generalisation gap is at most √(I(W; S)/2n) for a loss in [0, 1]",
            [check.status == "pass"],
            f"For threshold classifiers with 0–1 loss, the gap is at most {ratio:.2f} of the bound over β "
            "from 1 to 1,000. The log loss of the paper's experiments is unbounded, so the lemma does not "
            "cover them.",
        )

    def _proposition_2(self) -> Verdicts:
        checks = []
        for name in setups.proposition_2_cases(self.paper):
            run = self.results[name]
            threshold = self.judge.threshold(run["count"] - 1)
            most_se = 0.15 * run["information"]
            checks.append(
                self.judge.near(name, run["gap"], run["information"], run["se"], threshold, most_se)
            )
        yield from checks
        rows = [
            [check.name.removeprefix("Proposition 2, "), check.measured, check.expected] for check in checks
        ]
        largest = max(abs(check.measured / check.expected - 1) for check in checks)
        claim = "Proposition 2: the generalisation gap equals I_SKL/β"
        holds = [c.status == "pass" for c in checks]
        yield _finding(
            claim,
            holds,
            f"In {len(checks)} settings, on separate data sets, they differ by at most {largest:.1%}.",
            Table(columns=["setting", "direct gap", "I_SKL / β"], rows=rows),
        )

    def _classical_limit(self) -> Verdicts:
        growth = {name: np.array(values) for name, values in self.results["classical limit"].items()}
        slopes = {
            name: (kl[:, -1] - kl[:, -3]) / np.log(SIZES[-1] / SIZES[-3]) for name, kl in growth.items()
        }
        allowance = RANK**2 / SIZES[-3]  # The next term of each expansion is of order rank²/n.
        plain, repeated = (
            self._mean_is(f"KL grows as (rank/2) log n, {name} columns", slopes[name], RANK / 2, allowance)
            for name in ("independent", "dependent")
        )
        gap = self._mean_is("n × the generalisation gap tends to p", growth["gap"][:, -1], RANK, allowance)
        yield from (plain, repeated, gap)
        narrowing = growth["fixed λ"].mean(axis=0)
        shares = repeated.measured / ((RANK + COPIES) / 2), slopes["fixed λ"].mean() / (RANK / 2)
        yield _finding(
            "The KL penalty reduces to the classical (p/2) log n",
            [plain.status == "pass", *(abs(share - 1) < 0.1 for share in shares)],
            f"With a fixed prior and p = {RANK}, the slope against log n is {plain.measured:.3f}. With "
            f"{COPIES} columns repeated it is {repeated.measured:.3f}, where half the rank is {RANK / 2} and "
            f"half of p is {(RANK + COPIES) / 2:g}. At the paper's fixed λ the prior narrows with n, and the "
            f"KL grows {narrowing[-1] / narrowing[-3]:.1f}-fold as n grows tenfold.",
        )
        evidence = f"At n = {SIZES[-1]:,} and p = {RANK}, n times the penalty is {gap.measured:.3f}."
        yield _finding("AIC⁺'s penalty reduces to the classical p/n", [gap.status == "pass"], evidence)
        run = self.results["Laplace's error"][-1]
        n = setups.LOGISTIC_SIZES[-1]
        name = f"Laplace's error has vanished at n = {n}"
        threshold, error = self.judge.sampled_threshold(run), run["laplace"] - run["log_partition"]
        yield self.judge.near(
            name, error, 0.0, run["se"], threshold, 0.004, run["reasons"], allowance=4**2 / n
        )
        for name, row in self.results["entropies"].items():
            yield self._mean_is(f"the posterior's {name}, sampled", row["sampled"], row["exact"], most_se=0.1)
