# What the plan's steps may use. Nothing else can run.
name: "__NAME__"
version: "0.1.0"

capabilities:
  shell:
    allow: [bash, cat, printf, sort]
