"""Python files that define a model through `build()`."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from ppl_gibbs.errors import InputError, unknown

from .likelihoods import Likelihood

_RUN_NAME = "model_file"


@contextmanager
def _running(path: Path) -> Iterator[None]:
    """Run a user's code as a script, and turn its failure into a message with a line number."""
    sys.path.insert(0, str(path.resolve().parent))
    try:
        yield
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise InputError(f"{place}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.pop(0)


def _definitions(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    with _running(path):
        return runpy.run_path(str(path), run_name=_RUN_NAME)


class ModelFile:
    """The file defines `build(**settings)`, and may define `POTENTIALS` and a known answer.

    The answer is `log_evidence(**settings)`, or the constant `LOG_EVIDENCE` with an optional
    `LOG_EVIDENCE_SE`. A constant holds only while no setting other than `data` is changed.
    """

    def __init__(self, path: str | Path):
        self.path = Path(path)
        self._defined = _definitions(self.path)
        if not callable(self._defined.get("build")):
            raise InputError(f"{path} must define a function build() that returns a pm.Model.")
        self.parameters = inspect.signature(self._defined["build"]).parameters
        self.potentials: dict[str, str] = self._defined.get("POTENTIALS", {})

    def accepts(self, name: str) -> bool:
        return name in self.parameters or any(p.kind is p.VAR_KEYWORD for p in self.parameters.values())

    def build(self, settings: Mapping[str, Any]) -> Any:
        from ppl_gibbs.support.formula_models import as_pymc  # A likelihood's file may need no PyMC.

        for name in settings:
            if not self.accepts(name):
                raise unknown(f"setting for {self.path.name}:", name, self.parameters)
        for name, parameter in self.parameters.items():
            is_named = parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            if is_named and parameter.default is parameter.empty and name not in settings:
                raise InputError(f"{self.path} needs a value for {name}: add --set {name}=...")
        with _running(self.path):
            model = as_pymc(self._defined["build"](**settings))
        if not hasattr(model, "free_RVs"):
            raise InputError(
                f"build() in {self.path} must return a pm.Model or a bambi.Model, not {type(model).__name__}."
            )
        return model

    def known_answer(self, settings: Mapping[str, Any]) -> tuple[float, float] | None:
        """The log evidence and its own standard error."""
        if callable(formula := self._defined.get("log_evidence")):
            with _running(self.path):
                return float(formula(**settings)), 0.0
        if "LOG_EVIDENCE" in self._defined and set(settings) <= {"data"}:
            return float(self._defined["LOG_EVIDENCE"]), float(self._defined.get("LOG_EVIDENCE_SE", 0))
        return None


def likelihoods_in(path: str | Path) -> list[Likelihood]:
    likelihoods = [value for value in _definitions(Path(path)).values() if isinstance(value, Likelihood)]
    if not likelihoods:
        raise InputError(f"{path} must define a pg.Likelihood at its top level.")
    return likelihoods


def recorded(arguments: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """A run's settings beside the arguments of `build`, which keep their names where the two clash."""
    renamed = {f"ppl-gibbs {name}" if name in arguments else name: value for name, value in own.items()}
    return {**renamed, **arguments}


def build_all(paths: Sequence[Path], settings: Mapping[str, Any], fewest: int = 2) -> dict[str, Any]:
    """The models by name, each with the settings that it takes and with its Potentials' roles."""
    files = [ModelFile(path) for path in paths]
    stems = [path.stem for path in paths]
    for key in settings:
        if not any(file.accepts(key) for file in files):
            raise unknown("setting", key, {name for file in files for name in file.parameters})
    names = stems if len(set(stems)) == len(paths) else list(map(str, paths))
    if len(set(names)) < max(len(paths), fewest):
        raise InputError("Give two or more different model files.")
    models = {}
    for name, file in zip(names, files, strict=True):
        models[name] = file.build({key: value for key, value in settings.items() if file.accepts(key)})
        for potential in models[name].potentials:
            potential.tag.role = file.potentials.get(potential.name, getattr(potential.tag, "role", ""))
    return models


class MethodFile:
    """A function of a model and a seed: itself, or a file's `run` or only public function.

    It has no fingerprint, since it may call any code, so its results are never reused.
    """

    def __init__(self, source: Any):
        self._source = source if callable(source) else Path(source).resolve()
        self._name = getattr(source, "__name__", "your method") if callable(source) else Path(source).name
        self._function()

    def _function(self) -> Any:
        if callable(self._source):
            return self._source
        defined = _definitions(self._source)
        own = [
            value
            for name, value in defined.items()
            if getattr(value, "__module__", "") == _RUN_NAME and inspect.isfunction(value) and name[0] != "_"
        ]
        if not callable(defined.get("run")) and len(own) != 1:
            raise InputError(f"{self._name} must define a function run(model, seed).")
        return defined["run"] if callable(defined.get("run")) else own[0]

    def __call__(self, model: Any, seed: int) -> Any:
        function = self._function()
        with nullcontext() if callable(self._source) else _running(self._source):
            return function(model, seed)

    def __str__(self) -> str:
        return self._name
