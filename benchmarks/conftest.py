"""How a case is timed and recorded. Each contender runs in a process of its own."""

import json
import os
import threading
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from .contenders import CONTENDERS, Contender, current_name
from .memory import peak_memory

TIMED_OUT = 75  # the exit status after which the runner goes on with the next case


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--contender", default="native", type=current_name, choices=list(CONTENDERS))
    parser.addoption("--records", type=Path, help="JSON lines; cases already there are left out")
    parser.addoption("--scale", type=float, default=1.0, help="multiplies the number of rows")
    parser.addoption("--seconds", type=float, default=1.0, help="time spent on repeating a case")
    parser.addoption("--limit", type=float, default=120.0, help="seconds that a case may take")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    path, name = config.option.records, config.option.contender
    lines = path.read_text().splitlines() if path and path.exists() else []
    tried = {record["case"] for record in map(json.loads, lines) if record["contender"] == name}
    suited = [
        item for item in items if all(name in mark.args for mark in item.iter_markers("only"))
    ]
    items[:] = [item for item in suited if item.name not in tried]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, Any]:
    case = item.funcargs["case"]
    try:
        result = yield
    except pytest.skip.Exception:
        case.record(status="absent")
        raise
    finally:
        case.record(has_ended=True)
    case.record(status="ok")
    return result


@pytest.fixture
def contender(request: pytest.FixtureRequest) -> Contender:
    return CONTENDERS[request.config.option.contender]


class Case:
    """One row of a table, for one contender. Later records of a case add to the earlier ones."""

    def __init__(
        self, request: pytest.FixtureRequest, contender: Contender, benchmark: Any
    ) -> None:
        self.options, self.contender, self._benchmark = request.config.option, contender, benchmark
        parameters = getattr(getattr(request.node, "callspec", None), "params", {})
        self._key = {"case": request.node.name, "contender": contender.name}
        self._key |= {"suite": request.node.originalname.removeprefix("test_")}
        self._key |= {name: str(value) for name, value in parameters.items()}

    def record(self, **figures: Any) -> None:
        self._benchmark.extra_info.update(figures)
        if self.options.records:
            with self.options.records.open("a") as file:
                print(json.dumps(self._key | figures), file=file)

    def seconds(self, function: Callable[[], Any]) -> float:
        """The best of as many runs as the time allows, for what is timed beside the benchmark."""
        times: list[float] = []
        while sum(times) < self.options.seconds / 2:
            began = time.perf_counter()
            self._finished(function)
            times.append(time.perf_counter() - began)
        return min(times)

    def benchmark(self, function: Callable[[], Any], guess: float) -> float:
        """The best time of the case's main work, which takes about `guess`. Records its memory."""
        rounds = max(1, min(int(self.options.seconds / guess), 100))
        with peak_memory(self.contender.device) as megabytes:
            self._benchmark.pedantic(self._finished, (function,), rounds=rounds)
            self.record(memory=megabytes())
        return self._benchmark.stats["min"]

    def _finished(self, function: Callable[[], Any]) -> None:
        function()
        self.contender.wait()


@pytest.fixture
def case(request: pytest.FixtureRequest, contender: Contender, benchmark: Any) -> Iterator[Case]:
    case = Case(request, contender, benchmark)

    def give_up() -> None:
        case.record(status="timed out", has_ended=True)
        os._exit(TIMED_OUT)  # a peer's native code cannot be interrupted

    case.record(status="failed")  # stands if the case raises, or its process dies
    own = request.node.get_closest_marker("limit")
    watchdog = threading.Timer(max(case.options.limit, own.args[0] if own else 0), give_up)
    watchdog.start()
    yield case
    watchdog.cancel()
