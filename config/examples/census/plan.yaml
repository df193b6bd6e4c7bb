# Measures the Python files in the work folder's modules/. `covey demo` fills it from the standard library.
id: census
steps:
  - id: list
    shell: ls modules
  - id: measure
    tool: measure
    for_each: $list.output
    input: {name: $item}
  - id: summary
    capsule: writer
    input: $measure.output
