"""librdkafka alone: the limit of anything that is built on it."""

import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from .lab import Lab
from .meter import profiled
from .programs import program
from .stopwatch import Run, Stopwatch
from .tuning import direct_tuning
from .workload import Workload, plan_file, verify


@contextmanager
def producer(lab: Lab, workload: Workload, topics: Sequence[str]) -> Iterator[Callable[[int], Run]]:
    """Gives a function that times and verifies so many events. Its connection stays open."""
    workload = replace(workload, writers=1)
    properties = {
        **direct_tuning(workload.topics * workload.partitions, workload.size),
        **lab.producer_properties,
        **lab.options.direct_options,
    }
    window = properties["queue.buffering.max.messages"]
    command = [program("produce"), lab.bootstrap, plan_file(workload), workload.topics, window]
    command += (word for pair in properties.items() for word in pair)
    pipe = subprocess.PIPE

    with subprocess.Popen([*map(str, command)], stdin=pipe, stdout=pipe, text=True) as process:

        def produce(events: int) -> Run:
            assert process.stdin and process.stdout
            offsets = lab.end_offsets(topics)
            lab.prepare_run(topics, events)
            with (
                profiled([process.pid], lab.options.perf),
                Stopwatch(lab, [process.pid], None) as watch,
            ):
                print(events, file=process.stdin, flush=True)
                if not process.stdout.readline():
                    raise RuntimeError("the producer failed")
            end = verify(lab, replace(workload, events=events), offsets)
            lab.discard_records(topics)
            return watch.run(events, end)

        try:
            yield produce
        finally:
            process.kill()
