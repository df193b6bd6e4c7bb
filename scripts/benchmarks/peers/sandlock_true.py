"""Milliseconds for each `true` that sandlock confines: `sandlock_true.py COUNT FOLDER`."""

import json
import os
import shutil
import sys
import time

from sandlock import Sandbox

count, folder = int(sys.argv[1]), sys.argv[2]
command = [shutil.which("true")]
readable = [path for path in ("/usr", "/lib", "/lib64", "/bin", "/etc") if os.path.exists(path)]
sandbox = Sandbox(fs_readable=readable, fs_writable=[folder])
assert sandbox.run(command).success
began = time.perf_counter()
for _ in range(count):
    assert sandbox.run(command).success
print(json.dumps((time.perf_counter() - began) / count * 1000))
