"""A short run of the chaos test. `scripts/chaos` makes the long one."""

from support.chaos import COMMON, Chaos


def test_no_promise_is_broken_when_processes_are_killed_at_random(home, tmp_path):
    chaos = Chaos(tmp_path / "chaos", seed=1, kinds=COMMON)
    chaos.run(kills=33)
    assert {"spawner", "supervisor", *COMMON} <= set(chaos.kills)
    assert chaos.statuses["ok"]
