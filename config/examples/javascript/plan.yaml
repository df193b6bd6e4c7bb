id: count
steps:
  - id: count
    tool: word-count
    input: {text: "To be or not to be"}
