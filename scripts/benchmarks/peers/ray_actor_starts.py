"""How fast Ray starts actors, all asked for at once, until each has answered: `ray_actor_starts.py COUNT`."""

import json
import sys
import time

import ray


@ray.remote(num_cpus=0)
class Child:
    def answer(self):
        return "Done."


def rate(count):
    began = time.perf_counter()
    children = [Child.remote() for _ in range(count)]
    ray.get([child.answer.remote() for child in children])
    return count / (time.perf_counter() - began)


ray.init(include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")
rate(1)
figures = {"actors_per_sec": rate(int(sys.argv[1]))}
ray.shutdown()
print(json.dumps(figures))
