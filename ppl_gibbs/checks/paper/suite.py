"""The checks of the paper suite, and a verdict on each of the paper's claims."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats

from ppl_gibbs.analytic import limits
from ppl_gibbs.comparison.judge import within
from ppl_gibbs.errors import InputError
from ppl_gibbs.problem.features import moments
from ppl_gibbs.report.record import Check, Finding

from ..jobs import covariance_terms
from ..settings import PaperSettings
from ..suite import Suite
from . import jobs, setups
from .setups import COPIES, LINEAR, MATCHED, PRIOR, QUADRATIC, RANK, RATIOS, SIZES, UNIT

type Verdicts = Iterator[Check | Finding]

# Lemma 3 is a limit: at finite n, the mean term differs from it by up to this many nats divided by n.
_BIAS_TIMES_N = 1.5


def _finding(claim: str, holds: list[Any], evidence: str) -> Finding:
    """`holds` has a truth value for each setting in which the claim was examined."""
    verdict: Any = "holds" if all(holds) else "holds in part" if any(holds) else "fails"
    return Finding(claim=claim, verdict=verdict, evidence=evidence)


class PaperSuite(Suite):
    def __init__(self, paper: PaperSettings):
        if paper.widest < max(2 * paper.n, paper.teacher_width):
            raise InputError("The setting widest must be at least 2n, and at least teacher_width.")
        title = "Gibbs-based information criteria (Chen, Bu and Wornell), reproduced"
        super().__init__(title, paper.model_dump(), paper.seed, 40)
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
        for index in range(paper.classification_seeds):
            self.add(f"classification {index + 1}", jobs.classification, paper=paper)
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
        return int(np.sum(np.abs(choices / self.paper.teacher_width - 1) <= 0.1))

    def against_lemma_3(self, activation: str) -> tuple[Any, Any]:
        """The simulated covariance terms, a row for each draw, and their limits."""
        limit = limits.lemma_3(RATIOS, self.paper.ridge, moments(activation), 2, self.large_n)
        return np.array(self.results[f"Lemma 3, {activation}"]["terms"]), limit.covariance_term

    def assess(self) -> Verdicts:
        yield from self._curves()
        yield from self._descent()
        yield from self._selection()
        yield from self._spectra()
        yield from self._lemmas()
        yield from self._proposition_2()
        yield from self._classical_limit()
        flags = np.ravel([run["unreliable"] for run in self.runs("classification ").values()])
        check = within(
            "classification: sampled evidences marked unreliable", int(flags.sum()), 0, 0, f"of {flags.size}"
        )
        yield check.model_copy(update={"status": "inconclusive"} if flags.any() else {})

    def _mean_is(self, name: str, values: Any, expected: float, allowance: float = 0) -> Check:
        """`allowance` is for a known finite-size bias."""
        se = float(stats.sem(values))
        threshold = self.judge.threshold(len(values) - 1) + allowance / se
        return self.judge.near(name, float(np.mean(values)), expected, se, threshold, 0.05)

    def _curve(self, teacher: str, key: str) -> Any:
        return np.array(self.results[teacher]["curves"][key]["mean"])

    def _curves(self) -> Verdicts:
        sampled = self.results["sampled evidences"]
        linear = self.results[LINEAR]
        for p, run in zip(setups.marked_widths(self.paper), sampled["runs"], strict=True):
            name = f"sampled evidence on the curve, p = {p}"
            yield self.judge.estimate(name, run, sampled["exact"][p - 1])
        yield self._mean_is(
            "real Gibbs draws have the closed-form test risk (ratio)", linear["drawn_ratio"], 1.0
        )
        detail = "the largest difference; rounding only"
        yield within("BIC⁻ equals BIC⁺ at every width", linear["bic_minus_gap"], 0.0, 1e-8, detail)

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
            holds, listed = [], []
            for name in (LINEAR, QUADRATIC, UNIT, PRIOR):
                loss = self._curve(name, key)
                below = loss[: n - 1].min()
                at = loss[n - 1]
                beyond = loss[n:].min()
                holds.append(beyond < min(below, at))
                listed.append(f"{name.capitalize()}: {below:.3g}, {at:.3g}, {beyond:.3g}, {loss[-1]:.3g}.")
            yield _finding(
                f"The test loss of {whose} descends again beyond p = n, to below its best for p < n",
                holds,
                "The best for p < n, the value at p = n, the best for p > n, and the value at p = "
                f"{self.paper.widest}. {' '.join(listed)}",
            )

    def _selection(self) -> Verdicts:
        paper = self.paper
        counts = {name: self.recovered(name, "bic_plus") for name in (PRIOR, MATCHED, UNIT)}
        listed = "; ".join(f"{name}: {count}" for name, count in counts.items())
        yield _finding(
            f"BIC⁺ selects the true width, {paper.teacher_width}",
            [count > paper.seeds / 2 for count in counts.values()],
            f"Seeds of {paper.seeds} within 10%: {listed}. With a linear teacher no width is true, and the "
            f"median choice is {np.median(self.results[LINEAR]['choices']['bic_plus']):.0f}.",
        )
        bic = self.recovered(PRIOR, "bic")
        aic = self.recovered(PRIOR, "aic")
        yield _finding(
            "Classical BIC and AIC miss a true width above n",
            [bic == 0, aic == 0],
            f"With the {PRIOR} they recover it in {bic} and {aic} seeds. From p = n on the fit is saturated, "
            "so they cannot tell widths apart.",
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
        ratios = {}
        theorem = self.theorem_1[1]
        for activation in setups.LARGE_ACTIVATIONS:
            terms, limit = self.against_lemma_3(activation)
            errors = terms - limit
            ratios[activation] = theorem / terms[:, 1].mean()
            worst = max(errors.mean(axis=0), key=abs)
            se = stats.sem(errors).max()
            threshold = self.judge.threshold(2 * (len(errors) - 1), 3) + _BIAS_TIMES_N / n / se
            yield self.judge.near(
                f"Lemma 3 at n = {n}, {activation}: worst error", worst, 0.0, se, threshold, 1.5 / n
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
            f"At p = n = {n}, Theorem 1 is {listed}. Lemma 3 is the right limit.",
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
        listed = "; ".join(f"{check.measured:.3g} and {check.expected:.3g}" for check in checks)
        claim = "Proposition 2: the generalisation gap equals I_SKL/β"
        holds = [c.status == "pass" for c in checks]
        yield _finding(claim, holds, f"Direct gap against I_SKL/β: {listed}.")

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
            f"{COPIES} columns repeated it is {repeated.measured:.3f}: half the rank, not half of p. At the "
            "paper's fixed λ the prior narrows with n, and the KL grows "
            f"{narrowing[-1] / narrowing[-3]:.1f}-fold as n grows tenfold.",
        )
        evidence = f"At n = {SIZES[-1]:,} and p = {RANK}, n times the penalty is {gap.measured:.3f}."
        yield _finding("AIC⁺'s penalty reduces to the classical p/n", [gap.status == "pass"], evidence)
        run = self.results["Laplace's error"][-1]
        n = setups.LOGISTIC_SIZES[-1]
        name = f"Laplace's error has vanished at n = {n}"
        threshold = self.judge.sampled_threshold(run) + 4**2 / n / run["se"]
        yield self.judge.near(name, run["laplace_error"], 0.0, run["se"], threshold, 0.004, run["reasons"])
        for name, row in self.results["entropies"].items():
            name = f"the posterior's {name}, sampled"
            yield self.judge.near(name, row["sampled"], row["exact"], row["se"], self.judge.threshold(), 0.25)
