"""The command line. Each command imports what it needs, so that `--help` stays quick."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import ppl_gibbs as pg
from ppl_gibbs.errors import InputError, JobsFailed
from ppl_gibbs.report.text import printable, spreadsheet_safe
from ppl_gibbs.support import files

app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)

DEFAULT_FOLDER = Path("ppl-gibbs-report")
Out = Annotated[
    Path, Option(metavar="DIR", help="The folder for report.html, results.json and finished jobs.")
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="A setting of the suite, or an argument of the model's build()."
    ),
]
Roles = Annotated[
    list[str] | None,
    Option("--potential", metavar="NAME=ROLE", help="A Potential's role: prior or likelihood."),
]
PriorScales = Annotated[
    str, Option(metavar="S,S,...", help="Repeat with the priors' scales multiplied by these.")
]
Priors = Annotated[
    list[str] | None,
    Option(
        metavar="NAME|all", help="A prior to scale; repeatable. By default, those on which the models differ."
    ),
]
Decimal = Annotated[str | None, Option(metavar=".|,", help="The decimal mark, where the file is ambiguous.")]
DateOrder = Annotated[str | None, Option(metavar="dmy|mdy|ymd", help="Of day, month and year, likewise.")]
Sheet = Annotated[str | None, Option(help="The sheet of an Excel file.")]
Encoding = Annotated[str, Option(help="The text encoding, such as cp1252 or utf-16.")]
Seed = Annotated[int, Option(help="The same seed gives the same numbers.")]
TargetSe = Annotated[float, Option(help="The largest standard error to accept, in nats.")]
Budget = Annotated[int | None, Option(help="Gradient evaluations after which no more work is started.")]
MaxSeconds = Annotated[float | None, Option(help="Stop an estimate after this long; by default 60.")]
Workers = Annotated[int | None, Option(help="Processes to use; by default one for each core.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run the jobs on this Dask scheduler.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(pg.__version__)
        raise typer.Exit


@app.callback()
def _(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Marginal likelihoods for PyMC models, with error bars that are checked.

    Exit status: 0 all is well; 1 a check did not pass or an answer is not reliable; 2 bad input.
    """


@app.command()
def validate(
    what: Annotated[
        str,
        Argument(
            metavar="[SUITE | STUDY.toml | MODEL.py]", help="Suites: default, likelihoods, paper, samplers."
        ),
    ] = "default",
    out: Out = DEFAULT_FOLDER,
    n: Annotated[int | None, Option(help="Observations.")] = None,
    d: Annotated[int | None, Option(help="Inputs.")] = None,
    widths: Annotated[str | None, Option(metavar="P,P,...", help="Numbers of features.")] = None,
    ridge: Annotated[float | None, Option(help="The paper's lambda.")] = None,
    noise_variance: Annotated[float | None, Option(help="The paper's sigma squared.")] = None,
    activation: Annotated[str | None, Option(help="quadratic, relu, sigmoid or tanh.")] = None,
    likelihood: Annotated[
        list[str] | None, Option(metavar="NAME|FILE.py", help="For the likelihoods suite; repeatable.")
    ] = None,
    method: Annotated[
        list[str] | None, Option(metavar="NAME|FILE.py", help="For the samplers suite; repeatable.")
    ] = None,
    seed: Annotated[int | None, Option()] = None,
    settings: Settings = None,
    potential: Roles = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Check the samplers against exact answers, and write a report."""
    given = {
        "n": n,
        "d": d,
        "ridge": ridge,
        "noise_variance": noise_variance,
        "seed": seed,
        "activation": activation,
        "widths": widths and _values(widths),
        "likelihoods": likelihood,
        "methods": method,
        "potentials": _pairs(potential) or None,
    }
    chosen = _pairs(settings) | {key: value for key, value in given.items() if value is not None}
    for key in {"what", "out", "workers", "scheduler", "progress"} & set(chosen):
        raise InputError(f"{key} cannot be given with --set.")
    _finish(pg.validate(what, out, workers=workers, scheduler=scheduler, progress=True, **chosen), out)


@app.command()
def evidence(
    model: Annotated[Path, Argument(metavar="MODEL.py", help="A file that defines build().")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write a report, and the result as evidence.nc.")
    ] = None,
    settings: Settings = None,
    potential: Roles = None,
    seed: Seed = 0,
    target_se: TargetSe = 0.1,
    budget: Budget = None,
    max_seconds: MaxSeconds = None,
    path: Annotated[bool, Option("--path", help="Also give log Z, KL and risk along beta.")] = False,
) -> None:
    """Estimate one model's log evidence."""
    from ppl_gibbs.problem.model_file import ModelFile, recorded
    from ppl_gibbs.sampling.figures import evidence_report

    file = ModelFile(model)
    arguments = _pairs(settings)
    runner = pg.Runner(out, progress=True)
    roles = file.potentials | _pairs(potential)
    with runner.held():
        result = pg.evidence(
            file.build(arguments),
            seed=seed,
            target_se=target_se,
            budget=budget,
            max_seconds=max_seconds,
            path=path,
            potentials=roles,
        )
        print(result)
        if out:
            record = recorded(arguments, {"model": model.name} | result.settings)
            report = evidence_report(result, model.name, file.known_answer(arguments), settings=record)
            runner.publish(report, {"evidence.nc": result.to_bytes()})
            print(printable(f"Report: {out / 'report.html'}"))
    raise typer.Exit(not result.reliable)


@app.command()
def compare(
    models: Annotated[list[Path], Argument(metavar="A.py B.py ...", help="Models of the same observations.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Write a report, and keep finished jobs.")] = None,
    settings: Settings = None,
    potential: Roles = None,
    prior_scales: PriorScales = "",
    prior: Priors = None,
    seed: Seed = 0,
    target_se: TargetSe = 0.1,
    budget: Budget = None,
    max_seconds: MaxSeconds = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Bayes factors and posterior probabilities of several models."""
    from ppl_gibbs.comparison.figures import comparison_report
    from ppl_gibbs.problem.model_file import build_all, recorded

    options = _options(seed, target_se, budget, max_seconds, potential)
    runner = pg.Runner(out, workers=workers, scheduler=scheduler, progress=True)
    widening = _widening(prior_scales, prior)
    with runner.held():
        built = build_all(models, _pairs(settings))
        table = pg.compare(built, runner=runner, **options)
        curve = _curve(built, widening, runner, options)
        record = recorded(_pairs(settings), options | widening)
        report = comparison_report(
            table, curve, settings=record, seeds={"evidence": seed}, timings=runner.seconds
        )
        runner.publish(report)
    _finish(report, out)


@app.command()
def bayes_factor(
    model: Annotated[Path, Argument(metavar="MODEL.py", help="A file that defines build().")],
    parameter: Annotated[str, Argument(help="A name such as d, or an element such as beta[2].")],
    null: Annotated[
        str, Option(metavar="VALUE|LOW,HIGH", help="The null's value, or its interval; an end may be inf.")
    ] = "0",
    direction: Annotated[
        Literal["two-sided", "greater", "less"], Option(help="Of the alternative.")
    ] = "two-sided",
    out: Out = DEFAULT_FOLDER,
    settings: Settings = None,
    potential: Roles = None,
    prior_scales: PriorScales = "",
    prior: Priors = None,
    seed: Seed = 0,
    target_se: TargetSe = 0.1,
    budget: Budget = None,
    max_seconds: MaxSeconds = None,
) -> None:
    """Test one parameter, and plot its prior and posterior."""
    from ppl_gibbs.comparison.question_figures import parameter_report
    from ppl_gibbs.problem.model_file import build_all, recorded

    options, widening = (
        _options(seed, target_se, budget, max_seconds, potential),
        _widening(prior_scales, prior),
    )
    ends = tuple(_values(null))
    runner = pg.Runner(out, progress=True)
    with runner.held():
        (built,) = build_all([model], _pairs(settings), fewest=1).values()
        test = pg.bayes_factor(built, parameter, ends[0] if len(ends) == 1 else ends, direction, **options)
        if widening and not prior:
            widening["priors"] = [test.variable]
        curve = _curve(test.models, widening, runner, options)
        record = recorded(_pairs(settings), {"model": model.name} | options | widening)
        report = parameter_report(test, curve, settings=record, seeds={"evidence": seed})
        runner.publish(report)
    _finish(report, out)


@app.command()
def average(
    models: Annotated[
        list[Path],
        Argument(metavar="MODEL.py ...", help="Several models, or one for all subsets of its terms."),
    ],
    term: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A term that may be left out; repeatable. By default, a formula's common terms.",
        ),
    ] = None,
    out: Out = DEFAULT_FOLDER,
    settings: Settings = None,
    potential: Roles = None,
    seed: Seed = 0,
    target_se: TargetSe = 0.1,
    budget: Budget = None,
    max_seconds: MaxSeconds = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Inclusion probabilities and Bayes factors of terms, over many models."""
    from ppl_gibbs.comparison.question_figures import average_report
    from ppl_gibbs.problem.model_file import build_all, recorded

    options = _options(seed, target_se, budget, max_seconds, potential)
    runner = pg.Runner(out, workers=workers, scheduler=scheduler, progress=True)
    with runner.held():
        built = build_all(models, _pairs(settings), fewest=1)
        result = pg.average(
            built if len(built) > 1 else built.popitem()[1], term or None, runner=runner, **options
        )
        record = recorded(_pairs(settings), options)
        report = average_report(result, settings=record, seeds={"evidence": seed}, timings=runner.seconds)
        runner.publish(report)
    _finish(report, out)


@app.command()
def select(
    table: Annotated[Path, Argument(metavar="TABLE", help="A CSV, TSV, Parquet or Excel file.")],
    target: Annotated[str, Option(metavar="COLUMN", help="The column to predict.")],
    out: Out = DEFAULT_FOLDER,
    drop: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Leave a column out; repeatable.")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Use a column just as it is; repeatable.")
    ] = None,
    categorical: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Treat a column's values as categories; repeatable.")
    ] = None,
    drop_row: Annotated[list[int] | None, Option(metavar="ROW", help="Leave a row out; repeatable.")] = None,
    keep_row: Annotated[
        list[int] | None, Option(metavar="ROW", help="Use a row that looks like a total; repeatable.")
    ] = None,
    likelihood: Annotated[
        str | None,
        Option(help="normal, student_t, laplace, bernoulli, categorical, poisson or negative_binomial."),
    ] = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    sheet: Sheet = None,
    encoding: Encoding = "utf-8-sig",
    check: Annotated[
        bool, Option("--check", help="Check the chosen model's evidence by an independent sampled run.")
    ] = False,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Choose a model for a table by its evidence, and save it as model.nc."""
    from ppl_gibbs.tables.reading import read_table

    selection = pg.select(
        read_table(table, sheet=sheet, encoding=encoding),
        target,
        drop=drop or (),
        keep=keep or (),
        drop_rows=drop_row or (),
        keep_rows=keep_row or (),
        decimal=decimal,
        date_order=date_order,
        categorical=categorical or (),
        likelihood=likelihood,
        check=check,
        seed=seed,
        out=out,
        workers=workers,
        scheduler=scheduler,
        progress=True,
    )
    _finish(selection.report, out)


@app.command()
def predict(
    model: Annotated[Path, Argument(metavar="MODEL.nc", help="The model that select saved, or its folder.")],
    table: Annotated[Path, Argument(metavar="TABLE", help="New rows, with the same columns.")],
    out: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="A new file for the predictions; by default they are printed."),
    ] = None,
    level: Annotated[float, Option(help="The probability inside each interval.")] = 0.9,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    sheet: Sheet = None,
    encoding: Encoding = "utf-8-sig",
) -> None:
    """Predict new rows with a chosen model, as CSV."""
    from ppl_gibbs.tables.reading import read_table, spelt

    if out and out.exists():
        raise InputError(f"{out} exists, and is left alone. Choose another name.")
    chosen = pg.load(model / "model.nc" if model.is_dir() else model)
    if not hasattr(chosen, "predict"):
        raise InputError(f"{model} holds an evidence, not a model from select.")
    frame = spelt(read_table(table, sheet=sheet, encoding=encoding), decimal, date_order)
    predictions = chosen.predict(frame, level=level)
    safe = predictions.map(spreadsheet_safe).rename(columns=spreadsheet_safe)
    text = safe.to_csv(index_label="row", lineterminator="\n")
    if out:
        files.write(out, text)
    else:
        print(printable(text), end="")
    raise typer.Exit(not chosen.reliable)


@app.command()
def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder that holds results.json.")],
) -> None:
    """Render the report again from stored results."""
    stored = pg.Report.read(folder)
    stored.save(folder)
    _finish(stored, folder)


def _finish(result: pg.Report, out: Path | None) -> None:
    print(result)
    if out:
        print(printable(f"Report: {out / 'report.html'}"))
    raise typer.Exit(not result.ok)


def _options(
    seed: int, target_se: float, budget: int | None, max_seconds: float | None, roles: list[str] | None
) -> dict[str, Any]:
    options = {"seed": seed, "target_se": target_se, "budget": budget, "max_seconds": max_seconds}
    return options | {"potentials": _pairs(roles)}


def _widening(scales: str, priors: list[str] | None) -> dict[str, Any]:
    if priors and not scales:
        raise InputError("--prior names what --prior-scales widens; give that too.")
    return (
        {"prior_scales": _values(scales), "priors": "all" if priors == ["all"] else priors or None}
        if scales
        else {}
    )


def _curve(
    models: dict[str, Any], widening: dict[str, Any], runner: pg.Runner, options: dict[str, Any]
) -> Any:
    if not widening:
        return None
    return pg.prior_sensitivity(
        models, widening["prior_scales"], priors=widening["priors"], runner=runner, **options
    )


def _value(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    with contextlib.suppress(ValueError):
        return float(text)
    return text


def _values(text: str) -> list[Any]:
    return [_value(part) for part in text.replace(",", " ").split()]


def _pairs(items: list[str] | None) -> dict[str, Any]:
    pairs = {}
    for item in items or []:
        key, equals, value = item.partition("=")
        if not equals:
            raise InputError(f"Expected KEY=VALUE, not {item!r}.")
        pairs[key.strip()] = _value(value.strip())
    return pairs


def main() -> None:
    try:
        app(prog_name="ppl-gibbs")
    except (InputError, JobsFailed, OSError, MemoryError) as error:
        print(f"Error: {printable(str(error) or type(error).__name__)}", file=sys.stderr)
        sys.exit(1 if isinstance(error, JobsFailed) else 2)
