"""Runs wasm components: tools and script capsules here, hooks and drivers through `guest`."""
