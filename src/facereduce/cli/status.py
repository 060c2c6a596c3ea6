"""A run's status in words."""

import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from facereduce.cluster.runtime.progress import in_words

_ADVICE = {"abandoned": "Its driver is gone. The same command resumes. Leave out any --overwrite."}


def status_lines(status: dict[str, Any]) -> Iterator[str]:
    trial = f", a trial on the first {status['limit']:,} records" if status["limit"] else ""
    yield f"{status['job'] or 'The run'}: {status['state']}{trial}"
    if note := status["failure"] or _ADVICE.get(status["state"]):
        yield f"  {note}"
    is_running = status["state"] == "running"
    if started := status.get("started"):
        lasted = timedelta(seconds=round(max(0, (time.time() if is_running else status["updated"]) - started)))
        began = datetime.fromtimestamp(started).astimezone().isoformat(" ", "seconds")
        yield f"  Began {began} on {status['host']}, and {'has run' if is_running else 'ran'} for {lasted}"
    for phase in status["phases"]:
        tasks = f"{phase['tasks_done']:,} of {phase['tasks']:,} tasks"
        yield f"  {phase['name']}: {tasks}, {in_words(phase, with_time_left=is_running and phase['share'] < 1)}"
    yield f"  Errors{'' if 'counters' in status else ' so far'}: {status['errors']:,}"
    if status["slowest"]:
        yield "  Slowest tasks:"
    for task in status["slowest"]:
        yield f"    {task['seconds']:,.1f} s{'' if task['done'] else ' so far'}: {task['task']}"
