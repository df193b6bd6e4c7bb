id: try-__NAME__
steps:
  - id: try
    tool: "__NAME__"
    input: {text: to be or not to be, top: 2}
