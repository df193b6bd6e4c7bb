# Build and install the tool first: see "A tool in JavaScript" in docs/artifacts.md.
name: javascript
version: "1.0.0"
artifacts:
  - name: local/word-count
    version: "1.0.0"
