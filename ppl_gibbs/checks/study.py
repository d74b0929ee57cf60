"""`validate`: from a suite's name, a study file or a model file to a report."""

import tomllib
from pathlib import Path
from typing import Any

from ppl_gibbs.analytic.gibbs import GibbsPosterior
from ppl_gibbs.errors import InputError, require_known, whole
from ppl_gibbs.jobs.runner import Runner
from ppl_gibbs.problem.model_file import ModelFile, recorded
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.report.record import Report

from .any_model import sections as model_sections
from .any_model.suite import ModelSuite
from .closed_form import sections as closed_form_sections
from .closed_form.suite import ClosedFormSuite, DefaultSuite
from .likelihoods import sections as likelihood_sections
from .likelihoods.suite import LikelihoodSuite
from .own_data import sections as own_data_sections
from .own_data.suite import OwnDataSuite
from .paper import sections as paper_sections
from .paper.suite import PaperSuite
from .samplers import sections as sampler_sections
from .samplers.suite import SamplerSuite
from .settings import DefaultSettings, LikelihoodSettings, PaperSettings, SamplerSettings, Settings
from .suite import Suite

SUITES: dict[str, tuple[Any, type[Settings]]] = {
    "default": (DefaultSuite, DefaultSettings),
    "likelihoods": (LikelihoodSuite, LikelihoodSettings),
    "paper": (PaperSuite, PaperSettings),
    "samplers": (SamplerSuite, SamplerSettings),
}
_SECTIONS: dict[type, Any] = {
    **dict.fromkeys([ClosedFormSuite, DefaultSuite], closed_form_sections.show),
    LikelihoodSuite: likelihood_sections.show,
    PaperSuite: paper_sections.show,
    SamplerSuite: sampler_sections.show,
    ModelSuite: model_sections.show,
}


def validate(
    what: Any = "default",
    out: str | Path | None = None,
    *,
    workers: int | None = None,
    scheduler: Any = None,
    progress: bool | None = None,
    **settings: Any,
) -> Report:
    """Run a suite, a study file (.toml), a model file (.py) or a `pm.Model`, and return the report.

    With `out`, the report is written there and finished jobs are kept. `settings` override the suite's or the
    study's. For a model they are `seed`, `potentials`, and the arguments of the file's `build()`.
    """
    suite = _suite(what, settings)
    return suite.run(
        Runner(out, workers=workers, scheduler=scheduler, progress=progress), _SECTIONS[type(suite)]
    )


def _suite(what: Any, settings: dict[str, Any]) -> Suite:
    if not isinstance(what, str | Path) or str(what).lower().endswith(".py"):
        return _model_suite(what, dict(settings))
    name = str(what).lower()
    if name.endswith(".toml"):
        study = _read_study(Path(what))
        name = str(study.pop("suite", "default")).lower()
        settings = study | settings
    require_known("suite", SUITES, name)
    suite, known_settings = SUITES[name]
    return suite(known_settings.parse(settings))


def _read_study(path: Path) -> dict[str, Any]:
    try:
        study = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from error
    for key in ("likelihoods", "methods"):
        if isinstance(listed := study.get(key), list):
            study[key] = [str(path.parent / item) if str(item).endswith(".py") else item for item in listed]
    return study


def _model_suite(what: Any, settings: dict[str, Any]) -> ModelSuite:
    seed = whole("seed", settings.pop("seed", 0), 0)
    potentials = settings.pop("potentials", {})
    if not isinstance(what, str | Path):
        require_known("setting", ["seed", "potentials"], *settings)
        return ModelSuite("Validation of a PyMC model", {"seed": seed}, seed, what, potentials)
    file = ModelFile(what)
    title = f"Validation of {file.path.name}"
    shown = recorded(settings, {"model": file.path.name, "seed": seed})
    return ModelSuite(
        title, shown, seed, file.build(settings), file.potentials | potentials, file.known_answer(settings)
    )


def validate_problem(problem: Problem, beta: float | None, seed: int, out: Any, **runner: Any) -> Report:
    beta = problem.checked_beta(beta)
    title = f"Validation of a {problem.likelihood.name} regression with n = {problem.n} and p = {problem.p}"
    settings = {"n": problem.n, "p": problem.p, "beta": beta, "seed": whole("seed", seed, 0)}
    suite: Suite
    if problem.has_closed_form and isinstance(problem.conjugate.noise, float) and problem.p:
        settings |= {"prior_sd": problem.prior_sd, "noise_sd": problem.conjugate.noise}
        suite, sampled = ClosedFormSuite(title, settings, [problem], beta), f"SMC, p = {problem.p}"
    else:
        known = (GibbsPosterior(problem, beta).log_partition, 0.0) if problem.has_closed_form else None
        suite, sampled = (
            ModelSuite(title, settings, seed, problem.model(beta), {}, known),
            "the default route",
        )

    def show(whole: OwnDataSuite, report: Report) -> None:
        _SECTIONS[type(suite)](suite, report)
        own_data_sections.show(whole, report)

    return OwnDataSuite(suite, sampled, problem, beta).run(Runner(out, **runner), show)
