name: toy-driver
version: 1.0.0
runtime: driver
description: Starts the toy harness, and reads its JSON lines
