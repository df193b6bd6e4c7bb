# The capsule under which plan.yaml tries the tool out. An agent lists a tool in the same way.
name: "__NAME__"
version: "0.1.0"

artifacts:
  - {name: "__NAME__", source: tools/__NAME__}
