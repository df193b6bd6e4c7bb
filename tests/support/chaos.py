"""Kills a daemon's workers, its spawner and the daemon itself at seeded random moments, under mixed work."""

import argparse
import os
import random
import shutil
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import psutil

from covey import CoveyError
from covey.cli.figures import counts
from covey.home import Home
from covey.records.journal import Journal
from support.daemon import Daemon
from support.waiting import eventually, gone
from support.workload import Workload

_LIVE_ROOTS = 6
_SETTINGS = "http.enabled = false\nsessions.slots = 8\nsessions.max_depth = 2"
_VICTIMS = ("worker",) * 9 + ("spawner", "supervisor")
_BUSY_SHARE = 0.75
_LONGEST_PAUSE_SECS = 0.2
_LONGEST_START_SECS = 0.6


class Chaos:
    def __init__(self, folder, seed):
        self.kills, self.statuses = Counter(), Counter()
        self._folder, self._seed = folder, seed
        self._chance = random.Random(seed)
        self._home = Home.find(folder / "home")
        self._daemon = Daemon(self._home)
        self._workload = Workload(folder)
        self._acknowledged = []
        self._enough = threading.Event()

    def run(self, kills):
        """Raises `AssertionError` if any promise was broken."""
        with self._daemon, self._workload.model:
            self._daemon.start(_SETTINGS)
            submitter = threading.Thread(target=self._submit, args=[self._daemon.client])
            submitter.start()
            try:
                while self.kills.total() < kills:
                    for victim in self._chance.sample(_VICTIMS, len(_VICTIMS))[: kills - self.kills.total()]:
                        time.sleep(self._chance.uniform(0, _LONGEST_PAUSE_SECS))
                        getattr(self, f"_kill_{victim}")()
            finally:
                self._enough.set()
                submitter.join()
            self._check()

    def _submit(self, covey):
        chance = random.Random(self._seed)
        while not self._enough.wait(0.01):
            try:
                if sum(info.parent_id is None for info in covey.sessions()) < _LIVE_ROOTS:
                    self._acknowledged.append(self._workload.submit(covey, chance))
            except CoveyError as error:
                if error.code not in ("E-CTL-001", "E-CTL-002"):
                    self._acknowledged.append(("refused", error))
                    raise

    def _kill_worker(self):
        """The kind is drawn first, so that rare kinds are hit too."""
        while True:
            workers = eventually(lambda: [each for each in self._daemon.client.workers() if each.pid])
            if self._chance.random() < _BUSY_SHARE:
                workers = [each for each in workers if each.state == "busy"] or workers
            kind = self._chance.choice(sorted({worker.kind for worker in workers}))
            if self._kill(self._chance.choice([each.pid for each in workers if each.kind == kind]), kind):
                return

    def _kill_spawner(self):
        eventually(lambda: self._kill(self._daemon.client.status().spawner_pid, "spawner"))

    def _kill_supervisor(self):
        self._kill(self._daemon.process.pid, "supervisor")
        self._daemon.process.wait()
        if self._chance.random() < 0.25:  # and the next one too, while it starts or recovers
            self._daemon.launch()
            time.sleep(self._chance.uniform(0, _LONGEST_START_SECS))
            self._kill(self._daemon.process.pid, "supervisor")
            self._daemon.process.wait()
        self._daemon.start()

    def _kill(self, pid, kind):
        """Only ever a process of our own daemon. Whatever it had started must end with it."""
        try:
            victim = psutil.Process(pid or 0)
            if self._daemon.process.pid not in [pid, *(parent.pid for parent in victim.parents())]:
                return False
            family = victim.children(recursive=True)
            victim.kill()
        except psutil.Error:
            return False
        self.kills[kind] += 1
        eventually(lambda: all(map(gone, family)))
        return True

    def _check(self):
        covey = self._daemon.client
        for kind, queued in self._acknowledged:
            assert kind != "refused", queued
            outcome = covey.wait(queued.session_id, 120)
            try:
                assert outcome.state == "ended"
                self._workload.check(kind, outcome, self._home)
            except AssertionError as error:
                raise AssertionError(f"{kind} {outcome.records_dir}: {outcome.state}: {error}") from error
            self.statuses[outcome.status] += 1
        eventually(lambda: not covey.sessions())  # those that were recorded but never acknowledged
        assert covey.status().slots_used == 0
        covey.drain()
        assert self._daemon.process.wait() == 0
        self._workload.check_model()
        assert not (faults := [entry for entry in self._daemon.log() if entry["level"] == "error"]), faults
        with closing(Journal(self._home.journal)) as journal:
            assert journal.db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        assert not (strays := list(filter(self._works_here, psutil.process_iter()))), strays

    def _works_here(self, process):
        with suppress(psutil.Error):
            return process.cwd().startswith(str(self._folder))
        return False


def main():
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1, help="fixes the choices; the timing still varies")
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="covey-chaos-"))
    os.environ["COVEY_CACHE"] = str(folder / "cache")
    os.environ.pop("COVEY_CONFIG", None)
    print(f"working in {folder}, which is kept if a promise is broken", flush=True)
    chaos = Chaos(folder, arguments.seed)
    chaos.run(arguments.kills)
    shutil.rmtree(folder)
    print(f"killed: {counts(chaos.kills)}\nsessions: {counts(chaos.statuses)}\nevery promise held")


if __name__ == "__main__":
    main()
