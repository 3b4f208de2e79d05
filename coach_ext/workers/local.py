"""Spreads the simulator's episodes over this machine's cores, since the Python round each car runs on only one.

A worker fetches episodes as its slots come free, so timing decides which cars share a batch. No result may depend on
that: a recording is stored in the order of its episodes, and `policy/batches.py` keeps the cars apart.
"""

import contextlib
import contextvars
import itertools
import os
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from multiprocessing.connection import wait
from typing import Any, Literal, NamedTuple

from coach_ext.core import console
from coach_ext.core.errors import RunError
from coach_ext.core.machine import CORE_LIMIT, core_count, memory_bytes
from coach_ext.workers.pool import Result, Work, chunks
from coach_ext.workers.processes import Channel, LostProcessError, Process, is_free_of_users_code

#: A worker takes as long to start as to simulate about this many steps.
_STEPS_PER_WORKER = 8000
#: A worker needs up to two thirds of this, and the rest is left to training and to other programs.
_MEMORY_PER_WORKER_BYTES = 2 * 2**30
#: With more episodes side by side in one worker, a step hardly gets cheaper, and all their towns need memory.
_MOST_SLOTS = 12
#: Workers that have their first items, and then say nothing for so long, are compiling or building their towns.
_SILENCE_S = 0.3
_CHORE: contextvars.ContextVar[Callable[[], None] | None] = contextvars.ContextVar("chore", default=None)


@contextlib.contextmanager
def while_workers_start(chore: Callable[[], None]) -> Iterator[None]:
    """Have this process do a chore while it waits for the `with` block's workers. Without a wait it is not done."""
    token = _CHORE.set(chore)
    try:
        yield
    finally:
        _CHORE.reset(token)


class _Report(NamedTuple):
    """What a worker sends."""

    kind: Literal["wants items", "result", "note", "failed", "done"]
    content: Any = None


def _items_from(channel: Channel) -> Iterator[object]:
    while True:
        channel.send(_Report("wants items"))
        items = channel.receive()
        if not items:
            return
        yield from items


def _serve(channel: Channel) -> None:
    """Be a worker: take the work, and do it once for each set of shared arguments."""
    with console.notes_to(lambda text: channel.send(_Report("note", text))):
        try:
            work = channel.receive()
            while True:
                shared = channel.receive()
                items = _items_from(channel)
                for first in itertools.islice(items, 1):
                    for result in work(itertools.chain([first], items), *shared):
                        channel.send(_Report("result", result))
                channel.send(_Report("done"))
        except Exception as error:
            error.add_note(f"In a worker:\n{traceback.format_exc()}")
            channel.send(_Report("failed", error))


class LocalPool:
    """Workers with a core each, which do one piece of work. `open_local_pool` makes them."""

    def __init__(self, workers: Sequence[Process]) -> None:
        self._workers = workers
        #: All workers have the same to say, and it is said once.
        self._notes: set[str] = set()

    def slots_for(self, item_count: int) -> int:
        """Return how many items a worker should have at once, so that some are left for whichever is free first."""
        return min(max(item_count // (2 * len(self._workers)), 1), _MOST_SLOTS)

    def spread(self, work: Work[Result], items_per_task: int) -> Work[Result]:
        """Return the same function, done by the workers. The results come in any order.

        Each worker calls it once, with an iterator that fetches `items_per_task` more items whenever it runs dry. So
        which items meet in a worker depends on timing, and must not change their results.

        A pool takes only one function. That may be called again once a call has given all its results.
        """
        for worker in self._workers:
            worker.send(work)

        def call(items: Iterable[object], *shared: object) -> Generator[Result, None, None]:
            try:
                for worker in self._workers:
                    worker.send(shared)
                yield from self._results(chunks(iter(items), items_per_task))
            except LostProcessError as error:
                raise RunError(f"{error} Repeat the command to go on. With {CORE_LIMIT}=1 it needs less.") from None

        return call

    def _results(self, tasks: Iterator[list[object]]) -> Iterator[Any]:
        busy: dict[object, Process] = {worker.connection: worker for worker in self._workers}
        unsupplied = set(self._workers)
        while busy:
            connections = [worker.connection for worker in busy.values()]
            chore = _CHORE.get()
            if chore and not unsupplied and not wait(connections, _SILENCE_S):
                _CHORE.set(None)
                chore()
            for connection in wait(connections):
                worker = busy[connection]
                match worker.receive():
                    case _Report("wants items"):
                        worker.send(next(tasks, []))
                        unsupplied.discard(worker)
                    case _Report("result", result):
                        yield result
                    case _Report("note", text) if text not in self._notes:
                        self._notes.add(text)
                        console.note(text)
                    case _Report("failed", error):
                        raise error
                    case _Report("done"):
                        del busy[connection]


def _worker_count(likely_steps: float, item_count: int) -> int:
    return int(
        min(core_count(), item_count, likely_steps / _STEPS_PER_WORKER, memory_bytes() / _MEMORY_PER_WORKER_BYTES)
    )


@contextlib.contextmanager
def open_local_pool(work: object, likely_steps: float, item_count: int) -> Iterator[LocalPool | None]:
    """Yield as many workers as pay for so much work. None stands for this process alone, which keeps a user's code."""
    count = _worker_count(likely_steps, item_count)
    if count < 2 or os.name != "posix" or not is_free_of_users_code(work):
        yield None
        return
    with contextlib.ExitStack() as stack:
        workers = []
        for _ in range(count):
            workers.append(Process(_serve, cores=core_count() // count))
            stack.callback(workers[-1].stop)
        yield LocalPool(workers)
