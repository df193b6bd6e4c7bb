# What the stub model replies, turn by turn, so that the agent runs with no key.
turns:
  - tool_calls: [{name: bash, input: {command: "echo Hello from __NAME__ > notes.md; ls"}}]
  - text: I wrote notes.md.
