name: __NAME__
version: "0.1.0"
runtime: hook
description: Refuses commands that hold a forbidden word.
binding: on-shell    # the one event that it gets; leave this and commit_policy out to get all nine
commit_policy: deny  # it is asked before each command, and a failure refuses the command
