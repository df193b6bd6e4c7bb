name: word-count
version: "1.0.0"
runtime: tool
description: Count the words of a text, and how many of them differ.
idempotent: true
input_schema:
  type: object
  properties:
    text: {type: string}
  required: [text]
