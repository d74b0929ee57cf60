"""`validate`: from a suite's name, a study file or a model file to a report."""

import tomllib
from pathlib import Path
from typing import Any

from ppl_gibbs.checks.settings import DefaultSettings, LikelihoodSettings, PaperSettings, Settings
from ppl_gibbs.errors import InputError, positive, unknown, whole
from ppl_gibbs.jobs.runner import Runner
from ppl_gibbs.problem.model_file import ModelFile, recorded
from ppl_gibbs.regression import Regression
from ppl_gibbs.report.record import Report

SUITES: dict[str, type[Settings]] = {
    "default": DefaultSettings,
    "likelihoods": LikelihoodSettings,
    "paper": PaperSettings,
}


def validate(
    what: Any = "default",
    out: str | Path | None = None,
    *,
    workers: int | None = None,
    scheduler: Any = None,
    progress: bool = False,
    **settings: Any,
) -> Report:
    """Run a suite, a study file (.toml), a model file (.py) or a `pm.Model`, and return the report.

    With `out`, the report is written there and finished jobs are kept. `settings` override the suite's or the
    study's. For a model they are `seed`, `potentials`, and the arguments of the file's `build()`.
    """
    return _suite(what, settings).run(Runner(out, workers=workers, scheduler=scheduler, progress=progress))


def _suite(what: Any, settings: dict[str, Any]) -> Any:
    if not isinstance(what, str | Path) or str(what).lower().endswith(".py"):
        return _model_suite(what, dict(settings))
    name = str(what).lower()
    if name.endswith(".toml"):
        study = _read_study(Path(what))
        name, settings = str(study.pop("suite", "default")).lower(), study | settings
    if name not in SUITES:
        raise unknown("suite", name, SUITES)
    parsed: Any = SUITES[name].parse(settings)
    if name == "paper":
        from ppl_gibbs.checks.paper.suite import PaperSuite

        return PaperSuite.of(parsed)
    if name == "likelihoods":
        from ppl_gibbs.checks.likelihoods import LikelihoodSuite

        return LikelihoodSuite.of(parsed)
    from ppl_gibbs.checks.default import DefaultSuite

    return DefaultSuite.of(parsed)


def _read_study(path: Path) -> dict[str, Any]:
    try:
        study = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from error
    if isinstance(listed := study.get("likelihoods"), list):
        study["likelihoods"] = [
            str(path.parent / item) if str(item).endswith(".py") else item for item in listed
        ]
    return study


def _model_suite(what: Any, settings: dict[str, Any]) -> Any:
    from ppl_gibbs.checks.any_model import ModelSuite

    seed, potentials = whole("seed", settings.pop("seed", 0), 0), settings.pop("potentials", {})
    if not isinstance(what, str | Path):
        for name in settings:
            raise unknown("setting", name, ["seed", "potentials"])
        return ModelSuite(
            "Validation of a PyMC model", seed, {"seed": seed}, model=what, potentials=potentials
        )
    file = ModelFile(what)
    return ModelSuite(
        f"Validation of {file.path.name}",
        seed,
        recorded(settings, {"model": file.path.name, "seed": seed}),
        model=file.build(settings),
        potentials=file.potentials | potentials,
        known=file.known_answer(settings),
    )


def validate_problem(problem: Regression, beta: float | None, seed: int, out: Any, **runner: Any) -> Report:
    from ppl_gibbs.checks.any_model import ModelSuite
    from ppl_gibbs.checks.gaussian import GaussianSuite

    beta = float(problem.n) if beta is None else positive("beta", beta)
    title = f"Validation of a {problem.likelihood.name} regression with n = {problem.n} and p = {problem.p}"
    settings = {"n": problem.n, "p": problem.p, "beta": beta, "seed": whole("seed", seed, 0)}
    suite: ModelSuite | GaussianSuite
    if problem.has_closed_form and isinstance(problem.conjugate.noise, float) and problem.p:
        settings |= {"prior_sd": problem.prior_sd, "noise_sd": problem.conjugate.noise}
        suite = GaussianSuite(title, seed, settings, problems=[problem], beta=beta)
    else:
        known = (problem.exact(beta).log_partition, 0.0) if problem.has_closed_form else None
        suite = ModelSuite(title, seed, settings, model=problem.model(beta), known=known)
    return suite.run(Runner(out, **runner))
