"""Messages and live progress. Whatever users typed is printed as text, never as markup."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from search.records.ledger import Entry

_LOG_EVERY_SECONDS = 15


def shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 9999 < abs(value) < 1e12 else f"{value:.4g}"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def shown_point(point: Mapping[str, Any]) -> str:
    return "  ".join(f"{name}={shown(value)}" for name, value in point.items())


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    table = Table(box=None, show_header=any(header), header_style="bold", padding=(0, 0, 0, 2))
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def leaders_table(leaders: Sequence[Entry], objectives: Sequence[str]) -> Table:
    rows = [
        [str(trial.number), *(shown(trial.metrics[name]) for name in objectives), shown_point(trial.point)]
        for trial in leaders
    ]
    return text_table(["trial", *objectives, "settings"], rows)


def state_counts(states: Mapping[str, int]) -> str:
    words = {"COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "failed"}
    return ", ".join(f"{states[state]:,} {word}" for state, word in words.items() if states.get(state))


class Stage:
    def __init__(self, console: Console, title: str, total: float, deadline: float | None) -> None:
        self.console, self.title, self.total, self.deadline = console, title, total, deadline
        self.done = 0.0
        self.users = 0
        self.states = Counter[str]()  # of its trials
        self.leader = ""
        self.leaders: Sequence[Entry] = ()
        self.objectives: Sequence[str] = ()
        self.started = self.logged = time.time()
        self._reached: dict[int, tuple[float, float]] = {}  # by percent: the share, and when it came

    def grow(self, total: float) -> None:
        self.total, self.users, self._reached = self.total + total, self.users + 1, {}

    def advance(self, amount: float) -> None:
        self.done += amount
        self._reached.setdefault(int(100 * (share := self._share())), (share, time.time()))
        if not self.console.is_terminal and time.time() - self.logged > _LOG_EVERY_SECONDS:
            self.logged = time.time()
            self.console.print(f"{self.title}: {self._status()}{self.leader}")

    def show_leaders(self, leaders: Sequence[Entry], objectives: Sequence[str]) -> None:
        self.leaders, self.objectives = leaders, objectives
        if leaders:
            self.leader = f"; trial {leaders[0].number} leads with {shown(leaders[0].metrics[objectives[0]])}"

    def _share(self) -> float:
        by_time = (time.time() - self.started) / max(self.deadline - self.started, 1e-9) if self.deadline else 0
        return min(max(self.done / max(self.total, 1e-9), by_time), 1)

    def _seconds_left(self, share: float) -> float:
        """At the pace of the last tenth, since a stage may have waited for another, or its variants differ in cost."""
        earlier = [percent for percent in list(self._reached) if percent <= 100 * share - 10]
        (before, since), now = self._reached.get(max(earlier, default=-1), (0.0, self.started)), time.time()
        left = (now - since) / (share - before) * (1 - share)
        return min(left, max(self.deadline - now, 0)) if self.deadline else left

    def _status(self) -> str:
        share, elapsed = self._share(), time.time() - self.started
        eta = f"ETA {clock(self._seconds_left(share))}" if share > 0.02 else ""
        return ", ".join(filter(None, [f"{share:.0%}", clock(elapsed), eta, state_counts(self.states)]))

    def __rich__(self) -> RenderableType:
        line = Table.grid(padding=(0, 1))
        line.add_row(Text(self.title), ProgressBar(1, self._share(), width=20), Text(self._status()))
        return Group(line, leaders_table(self.leaders, self.objectives)) if self.leaders else line


class Terminal:
    def __init__(self, quiet: bool = False) -> None:
        self.console = Console(quiet=quiet, markup=False, highlight=False, emoji=False)
        if not self.console.is_terminal and not self.console.is_jupyter:
            self.console.width = 160
        self._stages: dict[str, Stage] = {}
        self._live: Live | None = None

    def say(self, message: RenderableType = "", style: str | None = None) -> None:
        self.console.print(message, style=style, soft_wrap=isinstance(message, str))

    @contextmanager
    def stage(self, title: str, total: float, deadline: float | None = None) -> Iterator[Stage]:
        """Several can be open at once. Those with one title share a bar."""
        if not self._stages and (self.console.is_terminal or self.console.is_jupyter):
            self._live = Live(console=self.console, transient=True, refresh_per_second=3, get_renderable=self._bars)
            self._live.start()
        stage = self._stages.setdefault(title, Stage(self.console, title, 0, deadline))
        stage.grow(total)
        try:
            yield stage
        finally:
            stage.users -= 1
            if not stage.users:
                del self._stages[title]
            if self._live and not self._stages:
                self._live.stop()
        if not stage.users and stage.total:
            facts = clock(time.time() - stage.started), state_counts(stage.states)
            self.say(f"{title}: done in {', '.join(filter(None, facts))}")

    def _bars(self) -> RenderableType:
        return Group(*(stage for stage in list(self._stages.values()) if stage.total))
