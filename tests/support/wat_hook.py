"""A hook in WAT that gives a fixed answer to each event."""

import struct

from support import wat

_ARMS = ["none", "replace-context", "write-manifests", "artifact", "reopen-task", "seed-context", "deny"]
_SHORT = {"str": "string", "str?": "(option string)", "strs": "(list string)"}


def _record(fields):
    pairs = (field.strip().split(" ", 1) for field in fields.split(","))
    return "(record " + " ".join(f'(field "{name}" {_SHORT.get(of, of)})' for name, of in pairs) + ")"


_TYPES = {
    "context-insertion": '(enum "replace-context" "seed-context")',
    "message": _record(
        "role str, content str, id str?, source-id str?, inserted-by (option $context-insertion)"
    ),
    "tool-manifest": _record("binary-name str, content str"),
    "hook-output": """(variant (case "none") (case "replace-context" (list $message))
        (case "write-manifests" (list $tool-manifest)) (case "artifact" string) (case "reopen-task" string)
        (case "seed-context" (list $message)) (case "deny" string))""",
    "tool-outcome": _record("output-bytes u64, duration-ms u64, status str"),
    "shell-outcome": _record(
        "exit-code s32, stdout str, stderr str, stdout-bytes u64, stderr-bytes u64, duration-ms u64"
    ),
}

# The fields of each event, and the core parameters that they flatten to.
_EVENTS = {
    "on-stage": ("shell-allow strs", "i32 i32"),
    "on-session-start": (
        "capsule-name str, capsule-version str, session-id str, model str, capabilities strs",
        "i32 " * 10,
    ),
    "on-task-start": (
        "task-id str, context-id str, source str, input-bytes u64, budget-tokens u64, context-window u64, "
        "prior-tokens u64",
        "i32 " * 6 + "i64 " * 4,
    ),
    "on-inference": (
        "turn u32, input-tokens u64, output-tokens u64, decision str, tool-name str?, prompt str?, output str?, "
        "tools str?",
        "i32",
    ),
    "on-tool-call": (
        "turn u32, tool-name str, input-bytes u64, input str, outcome (option $tool-outcome)",
        "i32 i32 i32 i64 i32 i32 i32 i64 i64 i32 i32",
    ),
    "on-shell": (
        "turn u32, binary str, command str, argv strs, script str?, recipe str?, outcome (option $shell-outcome)",
        "i32",
    ),
    "on-compaction": (
        "messages (list $message), session-tokens u64, threshold f64, model str?, system-prompt str?",
        "i32 i32 i64 f64" + " i32" * 6,
    ),
    "on-task-end": ("task-id str, exit-status str", "i32 " * 4),
    "on-session-end": (
        "total-turns u32, total-input-tokens u64, total-output-tokens u64, total-tool-calls u32, "
        "total-shell-calls u32, duration-ms u64, exit-status str",
        "i32 i64 i64 i32 i32 i64 i32 i32",
    ),
}


def wat_hook(answers=None, omit=()):
    """`answers` has `(arm, text)` by function; the others answer `none`."""
    events = {name: event for name, event in _EVENTS.items() if name not in omit}
    types = _TYPES | {f"{name}-event": _record(fields) for name, (fields, _) in events.items()}
    core = lifts = ""
    for number, (name, (_, parameters)) in enumerate(events.items(), 1):
        arm, text = (answers or {}).get(name, ("none", ""))
        at = number * 1024
        answer = struct.pack("<4I", 0, _ARMS.index(arm), at + 16, len(text.encode())) + text.encode()
        escaped = "".join(f"\\{byte:02x}" for byte in answer)
        core += f'(data (i32.const {at}) "{escaped}")\n'
        core += f'(func (export "{name}") (param {parameters}) (result i32) (i32.const {at}))\n'
        lifts += f"""(func ${name} (param "event" ${name}-event) (result (result $hook-output (error string)))
            (canon lift (core func $main "{name}") (memory $mem) (realloc $realloc)))"""
    return f"""(component {wat.MEMORY}
        (core module $Main (import "host" "memory" (memory 1)) {core})
        (core instance $main (instantiate $Main (with "host" (instance $memory))))
        {"".join(f"(type ${name} {of})" for name, of in types.items())}
        {lifts}
        (instance $lifecycle
          {"".join(f'(export "{name}" (type ${name}))' for name in types)}
          {"".join(f'(export "{name}" (func ${name}))' for name in events)})
        (export "murmur:hook/lifecycle@0.9.0" (instance $lifecycle)))"""


def wat_hook_entry(project, name, answers=None, omit=(), **manifest):
    """Write the hook's folder, and return its `artifacts:` entry."""
    own = {"name": name, "version": "1.0.0", "runtime": "hook", **manifest}
    project({f"{name}/murmur.yaml": own, f"{name}/hook.wat": wat_hook(answers, omit)})
    return {"name": name, "runtime": "hook", "source": name}
