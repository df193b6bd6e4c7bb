name: second-look
version: "1.0.0"
runtime: hook
description: Sends a review back, once, if it has no verdict.
binding: on-task-end
commit_policy: reopen-task
