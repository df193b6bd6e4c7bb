"""A short run of the chaos test. `scripts/chaos` makes the long one."""

from support.chaos import Chaos


def test_no_promise_is_broken_when_processes_are_killed_at_random(home, tmp_path):
    chaos = Chaos(tmp_path / "chaos", seed=1)
    chaos.run(kills=33)
    assert {"spawner", "supervisor"} < set(chaos.kills)
    assert chaos.statuses["ok"]
