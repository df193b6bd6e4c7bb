"""One module to a topic, each with `run(bench)`. `scripts/bench` runs them."""
