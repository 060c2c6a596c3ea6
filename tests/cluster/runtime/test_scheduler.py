"""The scheduler's policy, with a scripted executor and a clock of its own. No Ray, and no waiting."""

import errno
import json
from dataclasses import dataclass, field

import pytest

from facereduce import FacereduceError, Job, TransientError
from facereduce.cluster.core.errors import JobRaised, LostFile, TaskFailed
from facereduce.cluster.core.options import Options
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.output.layout import Workspace
from facereduce.cluster.runtime import scheduler
from facereduce.cluster.runtime.executors import OutOfMemory, WorkerLost
from facereduce.cluster.storage.location import Location
from facereduce.cluster.tasks.attempt import Context, Outcome, Task
from facereduce.cluster.tasks.heartbeat import Beat, heartbeat_file

FROZEN, SLOW, HUNG, SETTING_UP = ENDLESS = "frozen", "slow", "hung", "setting up"


@dataclass(eq=False)
class Scripted(Task):
    """What each attempt does. Once the script has run out, an attempt succeeds in one second."""

    number: int
    script: list = field(default_factory=list)
    lessons: int = 0
    setbacks: list = field(default_factory=list)
    weight = 1
    phase = "map"

    def learn_from(self, setback):
        self.lessons -= 1
        self.setbacks.append(setback)
        return self.lessons >= 0


class World:
    """An executor and a clock."""

    needs, queues = {"CPU": 1}, True

    def __init__(self, folder):
        self.now, self.slots, self.most_at_once = 0.0, lambda: 2, 0
        self.attempts, self.starts, self.cancelled, self.said = {}, [], [], []
        self.crowds = []  # how many attempts there were as each began
        self.workspace = Workspace(Location.parse(folder))
        self.workspace.staging.make_folder()

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def begin(self, context):
        pass

    def submit(self, task, name):
        self.attempts[name] = task.script.pop(0) if task.script else None, self.now
        self.starts.append(self.now)
        self.crowds.append(len(self.attempts))
        self.most_at_once = max(self.most_at_once, len(self.attempts))
        return name

    def wait(self, handles, seconds):
        self.now += seconds
        for name, (fate, began) in self.attempts.items():
            if fate in ENDLESS:
                beat = Beat(self.now if fate in (SLOW, HUNG) else 0, setting_up=fate == SETTING_UP)
                beat = beat._replace(mapping=(3, 4), mapping_seconds=self.now - began) if fate == HUNG else beat
                heartbeat_file(self.workspace, name).write(json.dumps(beat).encode(), durable=False)
        due = (name for name, (fate, began) in self.attempts.items() if fate not in ENDLESS and self.now >= began + 1)
        return list(due) if self.slots() else []

    def result(self, name):
        if fate := self.attempts.pop(name)[0]:
            raise fate
        return Outcome(Commit("map", "", seconds={"map": 1}), None, [])

    def cancel(self, names):
        self.cancelled += [self.attempts.pop(name)[0] for name in names]

    def run(self, tasks, most=None, **options):
        context = Context(Job(), Options(**options), self.workspace)
        outcomes = scheduler.Scheduler(self, context, tasks, most, self.said.append).outcomes()
        return sorted(finished[0].number for finished in outcomes if finished)


@pytest.fixture
def world(tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "time", world := World(tmp_path))
    return world


@pytest.mark.parametrize(("queues", "most", "expected"), [(True, None, 6), (False, None, 2), (True, 1, 1)])
def test_every_task_is_done_once_and_few_are_in_hand(world, queues, most, expected):
    world.queues = queues
    assert world.run([Scripted(number) for number in range(20)], most) == list(range(20))
    assert world.most_at_once == expected


@pytest.mark.parametrize(
    ("failure", "attempts"),
    [
        (WorkerLost(), 8),
        (TransientError(), 8),
        (TaskFailed(), 4),
        (OSError(), 8),
        (FileNotFoundError(), 3),
        (PermissionError(), 3),
    ],
    ids=repr,
)
def test_each_kind_of_failure_has_its_number_of_attempts(world, failure, attempts):
    assert world.run([Scripted(0, [failure] * (attempts - 1))]) == [0]
    with pytest.raises(FacereduceError, match="gave up"):
        world.run([Scripted(0, [failure] * attempts)])


@pytest.mark.parametrize(
    "failure", [FacereduceError(), JobRaised(), LostFile(), OSError(errno.ENOSPC, "full")], ids=repr
)
def test_other_failures_end_the_phase_and_its_attempts(world, failure):
    with pytest.raises(type(failure)):
        world.run([Scripted(0, [failure]), Scripted(1, [SLOW])])
    assert len(world.starts) == 2 and world.cancelled == [SLOW]


def test_a_long_attempt_counts_by_the_share_in_its_heartbeat(world):
    running = scheduler.Scheduler(world, Context(Job(), Options(), world.workspace), [Scripted(0, [SLOW])], None, print)
    next(outcomes := running.outcomes())
    heartbeat_file(world.workspace, *world.attempts).write(json.dumps(Beat(0, share=0.25)).encode())
    assert running.weight_partly_done() == 0
    world.sleep(11)
    assert running.weight_partly_done() == 0.25 and [task.number for task, _ in running.under_way()] == [0]
    outcomes.close()


def test_pauses_double_after_storage_fails_and_a_dead_worker_gets_none(world):
    world.run([Scripted(0, [OSError()] * 3 + [WorkerLost()])])
    pauses = [later - earlier - 1 for earlier, later in zip(world.starts, world.starts[1:], strict=False)]
    assert pauses == pytest.approx([0.5, 1, 2, 0], abs=0.3)


def test_crashes_that_narrow_down_a_record_are_not_held_against_the_task(world):
    assert world.run([Scripted(0, [WorkerLost()] * 25, lessons=20)]) == [0]


def test_a_silent_attempt_is_replaced(world):
    assert world.run([Scripted(0, [FROZEN])], stall_seconds=5) == [0]
    assert world.cancelled == [FROZEN] and 5 <= world.starts[1] <= 12 and "went silent" in world.said[0]


def test_a_straggler_gets_one_rival_in_an_idle_slot_and_loses_to_it(world):
    assert world.run([Scripted(0, [SLOW]), Scripted(1)], stall_seconds=8) == [0, 1]
    assert world.cancelled == [SLOW] and len(world.starts) == 3 and world.starts[2] >= 6


def test_it_waits_for_a_node_but_not_for_ever(world):
    world.slots = lambda: 2 * (world.now > 50)
    with pytest.raises(FacereduceError, match="no node with 1 CPU joined the cluster in 30 s"):
        world.run([Scripted(0)], wait_seconds=30)
    assert world.run([Scripted(0)], wait_seconds=30) == [0] and world.now > 50


def test_a_memory_kill_among_others_blames_nobody_and_halves_the_crowd_for_a_while(world):
    world.slots, world.queues = lambda: 8, False
    tasks = [Scripted(number, [OutOfMemory()] * (number < 3)) for number in range(400)]
    assert len(world.run(tasks)) == 400 and not any(task.setbacks for task in tasks)
    assert (max(world.crowds[:8]), max(world.crowds[8:40]), max(world.crowds[300:])) == (8, 4, 8)


def test_a_task_that_is_killed_twice_runs_last_and_alone_and_only_then_is_suspected(world):
    world.slots = lambda: 8
    greedy = Scripted(0, [OutOfMemory()] * 3, lessons=1)
    assert len(world.run([greedy, *map(Scripted, range(1, 60))])) == 60
    assert [(each.cause.name, each.was_alone) for each in greedy.setbacks] == [("MEMORY", True)]
    assert world.crowds[-2:] == [1, 1]


@pytest.mark.parametrize(("options", "limit"), [({"stall_seconds": 3}, 30), ({"record_seconds": 5}, 5)])
def test_a_hang_is_told_to_the_task_with_its_records(world, options, limit):
    task = Scripted(0, [HUNG])
    assert world.run([task], **options) == [0] and limit <= world.starts[1] <= limit + 7
    assert [(each.cause.name, each.records) for each in task.setbacks] == [("HANG", range(3, 4))]


def test_a_silent_setup_gets_as_long_as_a_cluster_does(world):
    assert world.run([Scripted(0, [SETTING_UP])], stall_seconds=1, wait_seconds=200) == [0] and world.starts[1] > 200
