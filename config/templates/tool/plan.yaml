id: try-__NAME__
steps:
  - id: count  # once for each item, all at the same time; for_each also takes an earlier step's output
    tool: "__NAME__"
    for_each:
      - to be or not to be
      - a rose is a rose is a rose
    input: {text: $item, top: 2}
