name: compaction
version: "1.0.0"
runtime: hook
description: Replaces the older part of a full context with the model's summary of it.
binding: on-compaction
commit_policy: replace-context
