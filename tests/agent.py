"""Runs inside the private cluster: takes shell commands as JSON lines, and answers likewise."""

import json
import os
import signal
import subprocess
import sys
import tempfile

for line in sys.stdin:
    request = json.loads(line)
    # Files, not pipes, so that a process left in the background cannot hold us up.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        process = subprocess.Popen(
            ["bash", "-c", request["command"]],
            cwd=request["cwd"],
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            start_new_session=True,
        )
        try:
            status = process.wait(request["timeout"])
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            status = None
        texts = [os.pread(f.fileno(), 1 << 26, 0).decode(errors="replace") for f in (out, err)]
    print(json.dumps([status, *texts]), flush=True)
