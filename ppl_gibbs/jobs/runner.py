"""Run jobs in this process, on this machine's cores, or on a Dask cluster, with the same results."""

import hashlib
import json
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loky import ProcessPoolExecutor
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ppl_gibbs.errors import InputError, JobsFailed, whole
from ppl_gibbs.report.record import Report
from ppl_gibbs.support.folder import Folder
from ppl_gibbs.support.packing import CannotTravel, pack, unpack
from ppl_gibbs.support.process import available_cores, ignoring_warnings, limited_cores, one_blas_thread
from ppl_gibbs.support.status_line import status_line

from .fingerprint import fingerprint

# Starting a worker costs seconds, and a single evidence already uses every core.
_FEWEST_FOR_A_POOL = 5
_CONNECT_SECONDS = 10
# XLA sizes its thread pool by NPROC.
_ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS", "NPROC"], "1"
)


@dataclass(frozen=True)
class Job:
    """`function(**arguments)` must depend on nothing else, and return something that JSON can hold."""

    name: str
    function: Callable[..., Any]
    arguments: dict[str, Any] = field(default_factory=dict)


def seed_for(seed: int, *labels: object) -> int:
    """A job's own seed, which does not depend on which other jobs there are."""
    return int.from_bytes(hashlib.sha256(repr((seed, *labels)).encode()).digest()[:4]) >> 1


def _execute(job: Job, cores: int) -> str:
    """Results always pass through JSON, so that fresh and stored ones cannot differ."""
    start = time.perf_counter()
    with limited_cores(cores), one_blas_thread():
        result = job.function(**job.arguments)
    return json.dumps([result, time.perf_counter() - start], default=_plain)


def _execute_packed(job: bytes) -> str:
    return _execute(unpack(job), 1)


def _plain(value: Any) -> Any:
    return value.model_dump() if hasattr(value, "model_dump") else value.tolist()


class Runner:
    """Where jobs run, and where finished ones are kept.

    Parameters
    ----------
    out
        A folder that keeps each finished job, so that the same call again does only what is missing.
    workers
        The number of processes; 1 runs in this one. By default, one for each core.
    scheduler
        The address of a Dask scheduler, or a `distributed.Client`.
    progress
        True shows every job and False nothing. By default, a line appears once a run lasts a few seconds.
    """

    def __init__(
        self,
        out: str | Path | None = None,
        *,
        workers: int | None = None,
        scheduler: Any = None,
        progress: bool | None = None,
    ):
        self.folder = None if out is None else Folder(out)
        self.workers = None if workers is None else whole("workers", workers)
        if workers is not None and scheduler is not None:
            raise InputError(
                "Give workers or a scheduler, not both: the scheduler's cluster has its own workers."
            )
        self.scheduler = scheduler
        self.seconds: dict[str, float] = {}
        """How long each job took when it was computed."""
        self.computed: list[str] = []
        self._console = Console(stderr=True, quiet=not progress, markup=False, highlight=False, emoji=False)
        self._shows_line = progress is None
        self._holding: ExitStack | None = None
        self._pool: Any = None

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep the folder and the workers for several rounds of jobs."""
        if self._holding:
            yield
            return
        with ExitStack() as self._holding:
            try:
                if self.folder:
                    self._holding.enter_context(self.folder.opened(self._console.print))
                yield
            finally:
                self._stop_pool()
                self._holding = None

    def run(self, jobs: Sequence[Job]) -> dict[str, Any]:
        """Each job's result by name. If some fail, the others are finished and kept before `JobsFailed`."""
        if len({job.name for job in jobs}) < len(jobs):
            raise InputError("Two jobs have the same name.")
        with self.held():
            keys = {job.name: fingerprint([job.function, job.arguments]) for job in jobs if self.folder}
            texts = {name: self.folder.stored(key) for name, key in keys.items() if self.folder and key}
            missing = [job for job in jobs if not texts.get(job.name)]
            failures: dict[str, BaseException] = {}
            with self._progress(len(jobs), len(jobs) - len(missing)) as advance:
                for job, outcome in self._outcomes(missing):
                    if isinstance(outcome, str):
                        if self.folder and (key := keys[job.name]):
                            self.folder.store(key, outcome)
                        texts[job.name] = outcome
                        self.computed.append(job.name)
                        advance(job.name)
                    else:
                        failures[job.name] = outcome
                        advance(f"{job.name} failed")
        if failures:
            name, first = next(iter(failures.items()))
            if all(isinstance(error, InputError) for error in failures.values()):
                raise type(first)(f"{name}: {first}") from first
            raise JobsFailed(failures) from first
        results = {}
        for job in jobs:
            results[job.name], self.seconds[job.name] = json.loads(texts[job.name] or "")
        return results

    def publish(self, report: Report, others: dict[str, bytes] | None = None) -> None:
        """Write the report, and any other files, if there is a folder."""
        if self.folder:
            with self.held():
                self.folder.write(report.files() | (others or {}))

    def _outcomes(self, jobs: list[Job]) -> Iterator[tuple[Job, str | BaseException]]:
        workers = self.workers or (available_cores() if self._pool or len(jobs) >= _FEWEST_FOR_A_POOL else 1)
        here = jobs
        if jobs and (self.scheduler is not None or workers > 1):
            here = []
            # The pool replaces a worker whose memory has grown, which loses nothing.
            with ignoring_warnings("A worker (stopped|was restarted) while some jobs were given"):
                away = self._on_processes(jobs, workers) if self.scheduler is None else self._on_dask(jobs)
                for job, outcome in away:
                    if isinstance(outcome, CannotTravel):
                        self._console.print(
                            f"{job.name} cannot be sent to a worker ({outcome}); it runs here."
                        )
                        here.append(job)
                    else:
                        yield job, outcome
        for job in here:
            try:
                yield job, _execute(job, self.workers or available_cores())
            except Exception as error:
                yield job, error

    def _on_processes(self, jobs: list[Job], workers: int, *, retry: bool = True) -> Iterator[Any]:
        """No more are handed over than can run, so that a dead worker points to few suspects."""
        waiting = deque(jobs)
        suspects = []
        running: dict[Future[str], Job] = {}
        while waiting or running:
            try:
                while waiting and len(running) < workers:
                    self._pool = self._pool or ProcessPoolExecutor(
                        min(workers, len(jobs)), timeout=30, env=_ONE_THREAD
                    )
                    running[self._pool.submit(_execute_packed, pack(waiting[0]))] = waiting[0]
                    waiting.popleft()
            except CannotTravel as reason:
                yield waiting.popleft(), reason
            except BrokenExecutor:
                wait(running)
                self._stop_pool()
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job = running.pop(future)
                error = future.exception()
                if isinstance(error, BrokenExecutor) and retry:
                    self._console.print(f"A worker died while running {job.name}; it will be tried again.")
                    suspects.append(job)
                elif isinstance(error, BrokenExecutor):
                    yield job, RuntimeError("its worker died twice, perhaps for lack of memory")
                else:
                    yield job, error or future.result()
        if suspects:
            self._stop_pool()
            yield from self._on_processes(suspects, 1, retry=False)
            self._stop_pool()

    def _stop_pool(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)
            self._pool = None

    def _on_dask(self, jobs: list[Job]) -> Iterator[tuple[Job, str | BaseException]]:
        try:
            import distributed
        except ImportError as error:
            raise InputError("A scheduler needs Dask: install this package with its [dask] extra.") from error
        with ExitStack() as stack:
            client = self.scheduler
            try:
                if isinstance(client, str):
                    client = stack.enter_context(distributed.Client(client, timeout=_CONNECT_SECONDS))
                client.wait_for_workers(1, timeout=12 * _CONNECT_SECONDS)
            except (OSError, ValueError, distributed.exceptions.WorkerStartTimeoutError) as error:
                raise InputError(f"Cannot use the Dask scheduler {self.scheduler}: {error}") from error
            # As plain bytes: Dask would search the data for tasks, and hand back arrays that are not aligned.
            futures: dict[Any, Job] = {}
            stack.callback(lambda: [future.release() for future in futures])
            for job in jobs:
                try:
                    futures[client.submit(_execute_packed, pack(job), pure=False)] = job
                except CannotTravel as reason:
                    yield job, reason
            for future in distributed.as_completed(futures):
                try:
                    yield futures[future], future.result()
                except (Exception, distributed.CancelledError) as error:
                    yield futures[future], error

    @contextmanager
    def _progress(self, total: int, reused: int) -> Iterator[Callable[[str], None]]:
        if reused:
            self._console.print(f"Reusing {reused} of {total} finished jobs.")
        columns = (
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
        )
        is_live = self._console.is_terminal
        bar = Progress(
            *columns, console=self._console, transient=True, disable=not is_live or self._console.quiet
        )
        with (
            bar,
            status_line(lambda: f"{bar.tasks[0].completed:.0f} of {total} jobs", is_wanted=self._shows_line),
        ):
            task = bar.add_task("", total=total, completed=reused)

            def advance(name: str) -> None:
                bar.update(task, advance=1, description=name)
                if not is_live:
                    self._console.print(f"[{bar.tasks[0].completed:.0f}/{total}] {name}")

            yield advance
