"""Tools and script capsules in WAT, which compile in milliseconds.

project(wat.capsule(tools={"echo": wat.ECHO, "nap": wat.sleep(0.2)}, capabilities={...}))
project(wat.capsule("kid", script=wat.SCRIPT_ECHO, folder="kid"))
"""

import json

INPUT = "(local.get $ptr) (local.get $len)"
"""The input's JSON text, as a pointer and a length."""
GOT = "(global.get $ptr) (global.get $len)"
"""What `$read`, `$env` or `$invoke` last gave."""

_TYPES = {
    "status": '(enum "passed" "failed" "error")',
    "tool-input": '(record (field "data" (option string)) (field "log-path" (option string)))',
    "attachment": '(record (field "media-type" string) (field "path" string))',
    "tool-result": """(record (field "status" $status) (field "summary" (option string))
      (field "data" (option string)) (field "data-path" (option string)) (field "truncated" bool)
      (field "metadata" (list (tuple string string))) (field "attachments" (list $attachment)))""",
}


def declare(types):
    """Named types inside an imported instance. Each can then be written as `$name`."""
    return "".join(
        f'(type ${name}/ {of}) (export "{name}" (type ${name} (eq ${name}/)))\n' for name, of in types.items()
    )


MEMORY = """
(core module $Memory
  (memory (export "memory") 1)
  (global $top (mut i32) (i32.const 16384))
  (func (export "realloc") (param i32 i32 i32 i32) (result i32) (local $at i32) (local $short i32)
    (local.set $at (i32.and (i32.add (global.get $top) (i32.const 7)) (i32.const -8)))
    (global.set $top (i32.add (local.get $at) (local.get 3)))
    (local.set $short (i32.sub (i32.add (i32.shr_u (global.get $top) (i32.const 16)) (i32.const 1)) (memory.size)))
    (if (i32.gt_s (local.get $short) (i32.const 0))
      (then (if (i32.lt_s (memory.grow (local.get $short)) (i32.const 0)) (then unreachable))))
    (local.get $at)))
(core instance $memory (instantiate $Memory))
(alias core export $memory "memory" (core memory $mem))
(alias core export $memory "realloc" (core func $realloc))
"""

_FS_ERRORS = (
    "access would-block already bad-descriptor busy deadlock quota exist file-too-large illegal-byte-sequence "
    "in-progress interrupted invalid io is-directory loop too-many-links message-size name-too-long no-device "
    "no-entry no-lock insufficient-memory insufficient-space not-directory not-empty not-recoverable unsupported "
    "no-tty no-such-device overflow not-permitted pipe read-only invalid-seek text-file-busy cross-device"
)


class Part:
    """Imports, the core function types that they lower to, and helpers built on them."""

    def __init__(self, imports, functions, helpers=""):
        self.imports, self.functions, self.helpers = imports, functions, helpers


def _quoted(names):
    return " ".join(f'"{name}"' for name in names.split())


CLOCK = Part(
    """
(import "wasi:io/poll@0.2.0" (instance $poll
  (export "pollable" (type $p (sub resource)))
  (export "[method]pollable.block" (func (param "self" (borrow $p))))))
(alias export $poll "pollable" (type $pollable))
(import "wasi:clocks/monotonic-clock@0.2.0" (instance $clock
  (export "pollable" (type $p (eq $pollable)))
  (export "subscribe-duration" (func (param "when" u64) (result (own $p))))))
""",
    {
        "block": ('$poll "[method]pollable.block"', "(param i32)"),
        "timer": ('$clock "subscribe-duration"', "(param i64) (result i32)"),
    },
    "(func $sleep (param $ms i64) (call $block (call $timer (i64.mul (local.get $ms) (i64.const 1000000)))))",
)

FILES = Part(
    f"""
(import "wasi:filesystem/types@0.2.0" (instance $fs
  (export "descriptor" (type $d (sub resource)))
  (type $e' (enum {_quoted(_FS_ERRORS)})) (export "error-code" (type $e (eq $e')))
  (type $pf' (flags "symlink-follow")) (export "path-flags" (type $pf (eq $pf')))
  (type $of' (flags "create" "directory" "exclusive" "truncate")) (export "open-flags" (type $of (eq $of')))
  (type $df' (flags "read" "write" "file-integrity-sync" "data-integrity-sync" "requested-write-sync"
    "mutate-directory"))
  (export "descriptor-flags" (type $df (eq $df')))
  (export "[method]descriptor.open-at" (func (param "self" (borrow $d)) (param "path-flags" $pf)
    (param "path" string) (param "open-flags" $of) (param "flags" $df) (result (result (own $d) (error $e)))))
  (export "[method]descriptor.create-directory-at" (func (param "self" (borrow $d)) (param "path" string)
    (result (result (error $e)))))
  (export "[method]descriptor.read" (func (param "self" (borrow $d)) (param "length" u64) (param "offset" u64)
    (result (result (tuple (list u8) bool) (error $e)))))
  (export "[method]descriptor.write" (func (param "self" (borrow $d)) (param "buffer" (list u8))
    (param "offset" u64) (result (result u64 (error $e)))))))
(alias export $fs "descriptor" (type $descriptor))
(import "wasi:filesystem/preopens@0.2.0" (instance $preopens
  (export "descriptor" (type $d (eq $descriptor)))
  (export "get-directories" (func (result (list (tuple (own $d) string)))))))
""",
    {
        "open-at": ('$fs "[method]descriptor.open-at"', "(param i32 i32 i32 i32 i32 i32 i32)"),
        "mkdir-at": ('$fs "[method]descriptor.create-directory-at"', "(param i32 i32 i32 i32)"),
        "read-at": ('$fs "[method]descriptor.read"', "(param i32 i64 i64 i32)"),
        "write-at": ('$fs "[method]descriptor.write"', "(param i32 i32 i32 i64 i32)"),
        "preopens": ('$preopens "get-directories"', "(param i32)"),
    },
    """
;; The preopen of this name, or 0.
(func $folder (param $name i32) (param $size i32) (result i32) (local $at i32)
  (call $preopens (i32.const 128))
  (local.set $at (call $find (i32.const 12) (i32.const 4) (local.get $name) (local.get $size)))
  (if (result i32) (local.get $at) (then (i32.load (local.get $at))) (else (i32.const 0))))
(func $open (param $in i32) (param $path i32) (param $size i32) (param $how i32) (param $for i32) (result i32)
  (if (i32.eqz (local.get $in)) (then (return (i32.const 0))))
  (call $open-at (local.get $in) (i32.const 1) (local.get $path) (local.get $size) (local.get $how) (local.get $for)
    (i32.const 128))
  (select (i32.const 0) (i32.load (i32.const 132)) (i32.load8_u (i32.const 128))))
;; $mkdir, $read and $write take a folder and a path, and give 1 if they worked.
(func $mkdir (param i32 i32 i32) (result i32)
  (call $mkdir-at (local.get 0) (local.get 1) (local.get 2) (i32.const 128))
  (i32.eqz (i32.load8_u (i32.const 128))))
(func $read (param i32 i32 i32) (result i32) (local $file i32)
  (global.set $len (i32.const 0))
  (local.set $file (call $open (local.get 0) (local.get 1) (local.get 2) (i32.const 0) (i32.const 1)))
  (if (i32.eqz (local.get $file)) (then (return (i32.const 0))))
  (call $read-at (local.get $file) (i64.const 65536) (i64.const 0) (i32.const 128))
  (global.set $ptr (i32.load (i32.const 132))) (global.set $len (i32.load (i32.const 136)))
  (i32.const 1))
(func $write (param i32 i32 i32) (param $text i32) (param $size i32) (result i32) (local $file i32)
  (local.set $file (call $open (local.get 0) (local.get 1) (local.get 2) (i32.const 9) (i32.const 2)))
  (if (i32.eqz (local.get $file)) (then (return (i32.const 0))))
  (call $write-at (local.get $file) (local.get $text) (local.get $size) (i64.const 0) (i32.const 128))
  (i32.eqz (i32.load8_u (i32.const 128))))
""",
)

ENVIRONMENT = Part(
    """(import "wasi:cli/environment@0.2.0" (instance $environment
  (export "get-environment" (func (result (list (tuple string string)))))))""",
    {"environment": ('$environment "get-environment"', "(param i32)")},
    """
(func $env (param i32 i32) (result i32) (local $at i32)
  (global.set $len (i32.const 0))
  (call $environment (i32.const 128))
  (local.set $at (call $find (i32.const 16) (i32.const 0) (local.get 0) (local.get 1)))
  (if (local.get $at) (then
    (global.set $ptr (i32.load offset=8 (local.get $at))) (global.set $len (i32.load offset=12 (local.get $at)))))
  (i32.ne (local.get $at) (i32.const 0)))
""",
)

INVOKE = Part(
    f"""(import "murmur:tool-registry/invoke@0.2.0" (instance $registry {declare(_TYPES)}
  (export "invoke" (func (param "name" string) (param "input" $tool-input)
    (result (result $tool-result (error string)))))))""",
    {"invoke-raw": ('$registry "invoke"', "(param i32 i32 i32 i32 i32 i32 i32 i32 i32)")},
    """
;; Takes a name and an input. GOT is the tool's data, or the error.
(func $invoke (param i32 i32 i32 i32) (local $at i32)
  (memory.fill (i32.const 128) (i32.const 0) (i32.const 64))
  (call $invoke-raw (local.get 0) (local.get 1) (i32.const 1) (local.get 2) (local.get 3)
    (i32.const 0) (i32.const 0) (i32.const 0) (i32.const 128))
  (local.set $at (select (i32.const 132) (i32.const 152) (i32.load8_u (i32.const 128))))
  (global.set $ptr (i32.load (local.get $at))) (global.set $len (i32.load offset=4 (local.get $at))))
""",
)

_HELPERS = """
(global $ptr (mut i32) (i32.const 0)) (global $len (mut i32) (i32.const 0))
(func $same (param $a i32) (param $b i32) (param $size i32) (result i32)
  (loop $next
    (if (i32.eqz (local.get $size)) (then (return (i32.const 1))))
    (local.set $size (i32.sub (local.get $size) (i32.const 1)))
    (br_if $next (i32.eq (i32.load8_u (i32.add (local.get $a) (local.get $size)))
                         (i32.load8_u (i32.add (local.get $b) (local.get $size))))))
  (i32.const 0))
;; In the list at 128, the item with this string at $offset, or 0.
(func $find (param $stride i32) (param $offset i32) (param $name i32) (param $size i32) (result i32)
  (local $at i32) (local $left i32) (local $key i32)
  (local.set $at (i32.load (i32.const 128))) (local.set $left (i32.load (i32.const 132)))
  (loop $next (if (local.get $left) (then
    (local.set $key (i32.add (local.get $at) (local.get $offset)))
    (if (i32.eq (i32.load offset=4 (local.get $key)) (local.get $size)) (then
      (if (call $same (i32.load (local.get $key)) (local.get $name) (local.get $size))
        (then (return (local.get $at))))))
    (local.set $at (i32.add (local.get $at) (local.get $stride)))
    (local.set $left (i32.sub (local.get $left) (i32.const 1)))
    (br $next))))
  (i32.const 0))
;; The tool-result is at 0. These fill it in; it starts as passed, with nothing else.
(func $some (param i32 i32 i32)
  (i32.store8 (local.get 0) (i32.const 1))
  (i32.store offset=4 (local.get 0) (local.get 1)) (i32.store offset=8 (local.get 0) (local.get 2)))
(func $summary (param i32 i32) (call $some (i32.const 4) (local.get 0) (local.get 1)))
(func $data (param i32 i32) (call $some (i32.const 16) (local.get 0) (local.get 1)))
(func $data-path (param i32 i32) (call $some (i32.const 28) (local.get 0) (local.get 1)))
(func $pass-if (param i32) (i32.store8 (i32.const 0) (i32.eqz (local.get 0))))
"""


def text(value):
    """In a body: a constant string, as a pointer and a length."""
    return f"«{value.encode().hex()}»"


def _core(body, parts):
    """Component text up to the core instance `$main`, whose `run` is `body`."""
    pieces, data = body.replace("»", "«").split("«"), b""
    for index in range(1, len(pieces), 2):
        constant = bytes.fromhex(pieces[index])
        pieces[index] = f"(i32.const {1024 + len(data)}) (i32.const {len(constant)})"
        data += constant
    functions = {name: function for part in parts for name, function in part.functions.items()}
    lowered = "".join(
        f"(core func ${name} (canon lower (func {source}) (memory $mem) (realloc $realloc)))\n"
        for name, (source, _) in functions.items()
        if source
    )
    imported = "".join(
        f'(import "host" "{name}" (func ${name} {of}))\n' for name, (_, of) in functions.items()
    )
    given = "".join(f'(export "{name}" (func ${name}))' for name in functions)
    escaped = "".join(f"\\{byte:02x}" for byte in data)
    return f"""{"".join(part.imports for part in parts)} {MEMORY} {lowered}
(core module $Main (import "host" "memory" (memory 1)) {imported}
  (data (i32.const 1024) "{escaped}") {_HELPERS} {"".join(part.helpers for part in parts)} {"".join(pieces)})
(core instance $main (instantiate $Main (with "host" (instance (export "memory" (memory $mem)) {given}))))"""


def tool(body, *parts, version="0.2.0"):
    """A tool that runs `body`, which may use `INPUT`, `text(...)` and the helpers of `parts`."""
    run = f"""(func (export "run") (param i32) (param $ptr i32) (param $len i32) (param i32 i32 i32) (result i32)
      (local $n i32) {body} (i32.const 0))"""
    types = "".join(f"(type ${name} {of})" for name, of in _TYPES.items())
    exported = "".join(f'(export "{name}" (type ${name}))' for name in _TYPES)
    return f"""(component {_core(run, parts)} {types}
(func $run (param "input" $tool-input) (result $tool-result)
  (canon lift (core func $main "run") (memory $mem) (realloc $realloc)))
(instance $tool {exported} (export "run" (func $run)))
(export "murmur:tool/run@{version}" (instance $tool)))"""


def script(body, *parts):
    """A script capsule that runs `body`."""
    return f"""(component {_core(f'(func (export "run") (local $n i32) {body})', parts)}
(func $run (canon lift (core func $main "run")))
(instance $script (export "run" (func $run)))
(export "murmur:capsule/run@0.1.0" (instance $script)))"""


def at(path, folder="."):
    """In a body: a preopen and a path in it, for `$read`, `$write` and `$mkdir`."""
    return f"(call $folder {text(folder)}) {text(path)}"


def wait_for(path):
    """In a body with FILES and CLOCK: wait until `path` is in the work folder."""
    return (
        f"(loop $wait (if (i32.eqz (call $read {at(path)})) (then (call $sleep (i64.const 5)) (br $wait))))"
    )


def touch(path):
    return f"(drop (call $write {at(path)} {text('x')}))"


def answer(what):
    """In a script's body with FILES: write `what` to out/result.txt."""
    return f"(drop (call $mkdir {at('out')})) (drop (call $write {at('out/result.txt')} {what}))"


_ECHO = f"(call $data {INPUT})"
_TASK = f"(drop (call $read {at('task.md', 'murmur-runtime')}))"

ECHO = tool(_ECHO)
"""Its data is its input's JSON text."""
SPIN = tool("(loop $ever (br $ever))")
TRAP = tool("unreachable")


def constant(data):
    return tool(f"(call $data {text(data)})")


def fail(summary="it failed"):
    return tool(f"(call $summary {text(summary)}) (call $pass-if (i32.const 0))")


FAIL = fail()


def sleep(seconds):
    """Sleeps, then echoes."""
    return tool(f"(call $sleep (i64.const {int(seconds * 1000)})) {_ECHO}", CLOCK)


def grow(size):
    """Takes `size` more bytes of memory and echoes, or traps."""
    return tool(
        f"(if (i32.lt_s (memory.grow (i32.const {size >> 16})) (i32.const 0)) (then unreachable)) {_ECHO}"
    )


def data_path(path, data=None):
    return tool(f"(call $data-path {text(path)})" + ("" if data is None else f"(call $data {text(data)})"))


def barrier(count):
    """Echoes once `count` (at most 26) calls have begun. It leaves barrier-a, barrier-b... in the work folder."""
    names = [f"barrier-{chr(97 + index)}" for index in range(count)]
    claims = "".join(f"(br_if $claimed (call $mkdir {at(name)}))" for name in names)
    last = f"(call $open {at(names[-1])} (i32.const 2) (i32.const 1))"
    wait = f"(loop $wait (if (i32.eqz {last}) (then (call $sleep (i64.const 2)) (br $wait))))"
    return tool(f"(block $claimed {claims}) {wait} {_ECHO}", FILES, CLOCK)


def hold(started="started", release="release"):
    """Writes the file `started`, waits for the file `release`, then echoes."""
    return tool(touch(started) + wait_for(release) + _ECHO, FILES, CLOCK)


def read(path, folder="."):
    """Its data is the file's first 64 KiB; it fails if it cannot read it."""
    return tool(f"(call $pass-if (call $read {at(path, folder)})) (call $data {GOT})", FILES)


def write(path, folder="."):
    """Writes its input to the file; it fails if it cannot."""
    return tool(f"(call $pass-if (call $write {at(path, folder)} {INPUT}))", FILES)


def env(name):
    """Its data is the variable; it fails if that is unset."""
    return tool(f"(call $pass-if (call $env {text(name)})) (call $data {GOT})", ENVIRONMENT)


SCRIPT_NOTHING = script("")
SCRIPT_TRAP = script("unreachable")
SCRIPT_ECHO = script(_TASK + answer(GOT), FILES)
"""Its result is its task."""


def script_env(name):
    return script(f"(drop (call $env {text(name)}))" + answer(GOT), FILES, ENVIRONMENT)


def script_invoking(name):
    """Gives its task to a tool as the input. Its result is the tool's data, or the error."""
    return script(f"{_TASK} (call $invoke {text(name)} {GOT})" + answer(GOT), FILES, INVOKE)


def script_holding(started="started", release="release"):
    """As `hold`; its result is its task."""
    return script(touch(started) + wait_for(release) + _TASK + answer(GOT), FILES, CLOCK)


def tool_files(name, source, folder="tools", **manifest):
    """A `source:` folder, for `project`."""
    described = {"name": name, "version": "0.1.0", "runtime": "tool", **manifest}
    return {f"{folder}/{name}/murmur.yaml": json.dumps(described), f"{folder}/{name}/tool.wat": source}


def capsule(name="test", *, tools=None, entries=None, script=None, folder=".", **manifest):
    """A whole capsule, for `project`. `tools` is WAT by name, and `entries` adds keys to a tool's entry."""
    files, artifacts = {}, list(manifest.pop("artifacts", []))
    for bare, source in (tools or {}).items():
        files |= tool_files(bare, source)
        entry = {"name": bare, "source": f"tools/{bare}", "local_source": True}
        artifacts.append(entry | (entries or {}).get(bare, {}))
    files["murmur.yaml"] = json.dumps({"name": name, "version": "0.1.0", "artifacts": artifacts, **manifest})
    if script is not None:
        files["capsule.wat"] = script
    return {f"{folder}/{path}": content for path, content in files.items()}
