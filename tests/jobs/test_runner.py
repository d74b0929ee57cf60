import errno
import inspect
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pymc as pm
import pytest
from small_jobs import small_jobs

import ppl_gibbs as pg
from ppl_gibbs.jobs import runner as runner_module
from ppl_gibbs.jobs.fingerprint import fingerprint
from ppl_gibbs.jobs.runner import Job
from ppl_gibbs.support.folder import Folder


def stored(folder):
    return list(folder.glob(".ppl-gibbs/jobs/*.json"))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def test_serial_processes_and_dask_give_the_same_numbers(tmp_path):
    import distributed

    rng = np.random.default_rng(0)
    problem = pg.Regression(rng.normal(size=(30, 120)), rng.integers(0, 2, 30), "bernoulli", prior_sd=0.2)

    def sweep(**options):
        return problem.sweep_widths([4, 120], runner=pg.Runner(**options))

    serial = sweep(workers=1)
    assert serial.equals(sweep(workers=2))
    assert serial.equals(sweep())
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        assert serial.equals(sweep(scheduler=cluster.scheduler_address))
        with distributed.Client(cluster) as client:
            assert pg.Runner(scheduler=client).run(small_jobs(5)) == pg.Runner(workers=1).run(small_jobs(5))


def test_an_unreachable_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(runner_module, "_CONNECT_SECONDS", 1)
    with pytest.raises(pg.InputError, match="Cannot use the Dask scheduler tcp"):
        pg.Runner(scheduler=free_address()).run(small_jobs(1))


def test_only_missing_or_damaged_jobs_are_computed_again(tmp_path):
    expected = pg.Runner(tmp_path, workers=1).run(small_jobs(6))
    truncated, altered = stored(tmp_path)[:2]
    truncated.write_bytes(truncated.read_bytes()[:60])
    altered.write_text(altered.read_text().replace('log_evidence\\": -', 'log_evidence\\": '))
    again = pg.Runner(tmp_path, workers=1)
    results = again.run(small_jobs(7))
    assert len(again.computed) == 3
    assert all(results[name] == result for name, result in expected.items())


def test_any_change_to_a_model_changes_its_key():
    def model(prior=pm.Normal, sd=1.0, last=3.0, dims=1000):
        with pm.Model() as built:
            pm.Normal("y", prior("t", 0, sd), 1, observed=pm.Data("seen", np.append(np.zeros(dims), last)))
        return built

    keys = [
        fingerprint(m)
        for m in (model(), model(pm.Cauchy), model(sd=1 + 1e-12), model(last=3.1), model(dims=999))
    ]
    assert fingerprint(model()) == keys[0]
    assert len(set(keys)) == len(keys)

    def problem(power):
        return pg.Regression(
            [[1.0]], [1.0], pg.Likelihood("loss", loss=lambda eta, y: abs(y - eta) ** power), prior_sd=1
        )

    assert fingerprint(problem(1.5)) == fingerprint(problem(1.5)) != fingerprint(problem(3))


def test_a_failed_job_is_named_and_loses_no_other(tmp_path):
    jobs = [Job("broken", divmod), *small_jobs(3)]
    with pytest.raises(pg.JobsFailed, match="broken: TypeError"):
        pg.Runner(tmp_path, workers=1).run(jobs)
    assert len(stored(tmp_path)) == 3


def test_a_job_that_kills_its_worker_is_named(tmp_path):
    jobs = small_jobs(200)
    with pytest.raises(pg.JobsFailed, match="fatal: RuntimeError: its worker died") as caught:
        pg.Runner(tmp_path, workers=2).run([*jobs[:90], Job("fatal", lambda: os._exit(1)), *jobs[90:]])
    assert list(caught.value.failures) == ["fatal"]
    resumed = pg.Runner(tmp_path, workers=2)
    assert resumed.run(jobs) == pg.Runner(workers=1).run(jobs)
    assert not resumed.computed


def test_a_run_survives_kills_interrupts_and_a_lost_worker(tmp_path):
    command = [sys.executable, inspect.getfile(small_jobs), str(tmp_path)]
    rng = np.random.default_rng(0)
    for how in [signal.SIGKILL] * 3 + [signal.SIGINT]:
        process = subprocess.Popen(
            command, start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        goal = len(stored(tmp_path)) + rng.integers(1, 6)
        wait_for(lambda goal=goal: len(stored(tmp_path)) >= goal)
        time.sleep(rng.uniform(0, 0.01))
        os.killpg(process.pid, how)
        assert process.wait(60) != 0
    process, goal = subprocess.Popen(command, stdout=subprocess.PIPE), len(stored(tmp_path)) + 2
    wait_for(lambda: len(stored(tmp_path)) >= goal)
    next(
        child
        for child in psutil.Process(process.pid).children()
        if "LokyProcess" in " ".join(child.cmdline())
    ).kill()
    assert json.loads(process.communicate(timeout=120)[0]) == pg.Runner(workers=1).run(small_jobs(200, 300))


def test_a_second_run_waits_for_the_first(tmp_path):
    second = pg.Runner(tmp_path, workers=1)
    first, thread = pg.Runner(tmp_path, workers=1), threading.Thread(target=second.run, args=(small_jobs(4),))
    with first.held():
        thread.start()
        first.run(small_jobs(3))
    thread.join()
    assert second.computed == ["job 3"]


def test_a_full_disk_loses_nothing(tmp_path, monkeypatch):
    pg.Runner(tmp_path, workers=1).run(small_jobs(2))

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match="No space left"):
            pg.Runner(tmp_path, workers=1).run(small_jobs(4))
    assert len(list(tmp_path.glob(".ppl-gibbs/jobs/*"))) == 2


def test_other_peoples_files_are_never_overwritten(tmp_path):
    with Folder(tmp_path).opened() as folder:
        folder.write({"report.html": b"first"})
        folder.write({"report.html": b"second"})
    (tmp_path / "report.html").write_text("my own notes")
    with pytest.raises(pg.InputError, match="not written by ppl-gibbs"):
        pg.Runner(tmp_path).run(small_jobs(1))
    assert (tmp_path / "report.html").read_text() == "my own notes"


def test_replacing_a_worker_that_has_grown_is_silent(recwarn):
    def grow():
        vars(sys).setdefault("hoard", []).append(np.ones(350 * 10**6 // 8))
        time.sleep(1.1)  # The pool looks at a worker's memory once a second.
        return os.getpid()

    jobs = [Job(str(i), grow, {}) for i in range(6)]
    assert len(set(pg.Runner(workers=2).run(jobs).values())) > 2
    assert not recwarn.list
