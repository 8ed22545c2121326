"""Runs a stage of the build as a Beam pipeline. The only module that knows Beam."""

import io
import logging
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stderr, suppress
from dataclasses import dataclass
from typing import Any

from datasets_spec import errors
from datasets_spec.support.terminal import progress_bar


@dataclass(frozen=True)
class Runner:
    workers: int
    flags: tuple[str, ...] = ()

    def run[Task](
        self,
        title: str,
        items: str,
        work: Callable[[Task], None],
        tasks: Sequence[Task],
        count_done: Callable[[], int],
    ) -> None:
        """Tasks are small references; their results go to storage, where `count_done` looks."""
        with _quiet():
            import apache_beam as beam  # here, because it logs as it is imported

        pipeline = self._pipeline()
        runner = type(pipeline.runner).__name__
        # A cloud runner's log has the job's address and state; these two log only tracebacks.
        logs = _quiet() if runner in ("FnApiRunner", "DaskRunner") else nullcontext()
        with logs, _unwrapping(), _progress(title, len(tasks), count_done), ExitStack() as cleanup:
            listed = pipeline | f"List {items}" >> beam.Create(tasks)
            _ = listed | title >> beam.Map(_attempt, work)
            result = pipeline.run()
            if runner == "DaskRunner":
                cleanup.callback(result.client.close)  # Beam leaves it connected
            result.wait_until_finish()

    def check(self) -> None:
        """Beam would skip a misspelt option, and run elsewhere than the user meant."""
        for before, flag in zip(("=", *self.flags), self.flags, strict=False):
            if not flag.startswith("--") and ("=" in before or not before.startswith("--")):
                raise errors.NoisydtError(f"Write Beam's options as --name=value, not {flag!r}.")
        if self.flags:
            with _quiet():
                options = self._pipeline().options
                known = options.get_all_options()
                unknown = options.get_all_options(retain_unknown_options=True).keys() - known
            if unknown or known["direct_num_workers"] < 0:
                name = min(unknown, default=f"direct_num_workers={known['direct_num_workers']}")
                raise errors.NoisydtError(f"This runner has no option --{name}. Check --beam.")

    def _pipeline(self) -> Any:
        usage = io.StringIO()
        try:
            with _quiet(), redirect_stderr(usage):
                from apache_beam import Pipeline

                return Pipeline(options=self._options())
        except (ValueError, ImportError, AttributeError) as error:
            reason = f"{error} Dask needs `pip install '.[dask]'`"
        except SystemExit:  # from argparse, after pages of usage
            reason = usage.getvalue().rpartition("error: ")[2].strip()
        raise errors.NoisydtError(f"Beam cannot start: {reason}. Check --beam.")

    def _options(self) -> Any:
        from apache_beam.options.pipeline_options import PipelineOptions

        flags = [
            # DirectRunner would download Prism, and the other modes listen on every interface.
            "--runner=FnApiRunner",
            "--direct_running_mode=in_memory",
            f"--direct_num_workers={self.workers}",
            *self.flags,
        ]
        if PipelineOptions(flags).get_all_options()["runner"].lower() in ("dask", "daskrunner"):
            # Beam knows this runner only by its full name.
            flags.append("--runner=apache_beam.runners.dask.dask_runner.DaskRunner")
            if not any("partition" in flag for flag in self.flags):
                flags.append("--dask_partition_size=1")  # its default of 128 would idle the cluster
        return PipelineOptions(flags)


def _attempt[Task](task: Task, work: Callable[[Task], None]) -> None:
    """Runners rewrap a worker's exception, each in its own way. Only its text survives them all."""
    try:
        work(task)
    except Exception as error:
        if message := errors.explain(error):
            raise RuntimeError(f"⟦{type(error).__name__}|{message}⟧") from None
        raise


@contextmanager
def _unwrapping() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (found := re.findall(r"(?s)⟦(\w+)\|([^⟦]*?)⟧", str(error))):
            raise
        kind, message = found[-1]
        raise getattr(errors, kind, errors.NoisydtError)(message) from None


@contextmanager
def _quiet() -> Iterator[None]:
    """Beam logs each failure with a traceback before raising it, and warns about its own mode."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(before)


@contextmanager
def _progress(title: str, total: int, count_done: Callable[[], int]) -> Iterator[None]:
    stop = threading.Event()

    def watch() -> None:
        while not stop.wait(1):
            with suppress(OSError, errors.NoisydtError):
                bar.update(min(count_done(), total) - bar.n)

    with progress_bar(title, total, "task") as bar:
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            stop.set()
            watcher.join()
        bar.update(total - bar.n)
