"""Tools that are given the same take turns in one worker."""

import pytest

from support import wat
from support.waiting import events

TOOLS = {"a": wat.constant("from a"), "b": wat.constant("from b")}


@pytest.fixture
def chain(supervisor, project):
    """Calls the named tools in turn. Gives the steps, and for each the worker that it ran in."""

    def run(names, tools=TOOLS, **manifest):
        steps = [
            {"id": f"s{n}", "tool": name, "on_error": "continue", "depends_on": [f"s{n - 1}"][:n]}
            for n, name in enumerate(names)
        ]
        report = supervisor.run_plan(
            {"id": "p", "steps": steps}, project(wat.capsule(tools=tools, **manifest))
        )
        return report.steps, [event.get("worker") for event in events(report, "plan_step")]

    return run


def test_tools_with_one_grant_share_a_worker_and_each_gives_its_own_answer(chain):
    steps, used = chain("abab" * 5)
    assert [step.output for step in steps] == ["from a", "from b"] * 10
    assert len(set(used)) == 1


@pytest.mark.parametrize(
    "manifest",
    [
        {"entries": {"b": {"config": {"token": "only for b"}}}},
        {"entries": {"b": {"capabilities": {"filesystem": {"scope": "mine"}}}}},
        {"capabilities": {"resources": {"cpu_seconds": 60}}},
        {"capabilities": {"resources": {"cgroup_memory_bytes": 1 << 28}}},
    ],
    ids=str,
)
def test_a_tool_with_a_grant_or_a_ration_of_its_own_has_its_own_worker(chain, manifest):
    _, used = chain("abab", **manifest)
    assert used[:2] == used[2:]
    assert used[0] != used[1]


def test_a_borrowed_worker_still_keeps_a_subtree_read_only(supervisor, project):
    tools = {"free": wat.write("note"), "barred": wat.write("tests/t.txt")}
    guarded = {"filesystem": {"read_only": ["tests"]}}
    folder = project(wat.capsule(tools=tools, capabilities=guarded) | {"work/tests/t.txt": "judge"})
    steps = [{"id": "a", "tool": "free"}, {"id": "b", "tool": "barred", "depends_on": ["a"]}]
    report = supervisor.run_plan({"id": "p", "steps": steps}, folder, workdir=folder / "work")
    assert [step.status for step in report.steps] == ["success", "failed"]
    assert len({event["worker"] for event in events(report, "plan_step")}) == 1
    assert (folder / "work/tests/t.txt").read_text() == "judge"


def test_a_trap_names_the_tool_that_ran_and_spares_the_next(chain):
    steps, used = chain("aba", TOOLS | {"b": wat.TRAP})
    assert steps[1].error.startswith("tool 'b' trapped")
    assert (steps[2].output, len(set(used))) == ("from a", 1)


def test_a_tool_that_is_killed_at_its_own_deadline_costs_the_next_nothing(chain):
    brief = {"b": {"capabilities": {"limits": {"deadline_seconds": 1}}}}
    steps, used = chain("aba", TOOLS | {"b": wat.SPIN}, entries=brief)
    assert "timed out after 1 s" in steps[1].error
    assert steps[2].output == "from a"
    assert used[0] == used[1] != used[2]


def test_a_tool_that_cannot_be_loaded_in_a_borrowed_worker_still_names_the_limit(chain):
    huge = wat.ECHO[:-1] + "(core module $Extra (memory 100)) (core instance (instantiate $Extra)))"
    steps, _ = chain("aba", TOOLS | {"b": huge}, capabilities={"limits": {"memory_bytes": 1 << 20}})
    assert "tool 'b' needs more memory than capabilities.limits.memory_bytes" in steps[1].error
    assert steps[2].output == "from a"


def test_calls_of_different_tools_still_overlap(supervisor, project):
    tools = dict.fromkeys("abc", wat.barrier(3))
    steps = [{"id": "first", "tool": "warm"}]
    steps += [{"id": name, "tool": name, "depends_on": ["first"]} for name in tools]
    folder = project(wat.capsule(tools=tools | {"warm": wat.write("warm")}))
    assert supervisor.run_plan({"id": "p", "steps": steps}, folder).completed
