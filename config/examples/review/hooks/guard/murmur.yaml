name: guard
version: "1.0.0"
runtime: hook
description: Refuses commands that would delete or publish the code under review.
binding: on-shell
commit_policy: deny
