name: harness
version: 1.0.0
description: A toy harness program in a model's place
artifacts:
  - name: toy-driver
    runtime: driver
    source: driver
    local_source: true
inference:
  transport: process
  driver: {artifact: toy-driver}
capabilities:
  shell: {allow: [echo]}
