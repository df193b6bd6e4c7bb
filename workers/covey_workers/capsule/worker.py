"""The worker process. It keeps no state between questions, and has no file, key or network."""

from covey_workers.capsule.contract import Decide, Setup
from covey_workers.capsule.machine import decide
from covey_workers.link import Boot, decoder
from covey_workers.sandbox.confine import confine_worker

decoder(Decide)  # built once in the spawner, so that every worker shares it


def main(boot: Boot) -> None:
    setup = boot.setup(Setup)
    confine_worker(boot, setup.jail)
    boot.connect().serve(Decide, lambda question: decide(setup.rules, question))
