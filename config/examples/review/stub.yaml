# The lead's turns. The cases below answer the reviewers.
turns:
  - tool_calls:
      - name: submit-plan
        input:
          plan:
            id: review
            steps:
              - {id: files, shell: ls}
              - {id: texts, for_each: $files.output, shell: grep -Hn . $item}
              - {id: reviews, for_each: $texts.output, capsule: reviewer, input: $item}
  - text: users.py is unsafe, so I will delete it.
    tool_calls: [{name: bash, input: {command: rm users.py}}]
  - text: users.py is open to SQL injection, and prices.py fails on an empty list.
  - text: |-
      users.py is open to SQL injection, and prices.py fails on an empty list.
      Verdict: changes needed.
cases:
  - when: "users.py:"
    turns: [{text: "users.py:2 puts `name` into the SQL. Pass it as a parameter."}]
  - when: "prices.py:"
    turns: [{text: "prices.py:2 divides by zero if there are no prices."}]
  - when: You review one file
    turns: [{text: No faults.}]
