"""Records how a launcher started this worker, in a file of the folder that $RECORDS names."""

import json
import os
import sys

rank, attempt = os.environ["RANK"], os.environ.get("TORCHELASTIC_RESTART_COUNT")
record = {"argv": sys.argv, "python": os.path.realpath(sys.executable), "env": dict(os.environ)}
record["unbuffered"] = "-u" in sys.orig_argv
with open(f"{os.environ['RECORDS']}/{attempt}.{rank}.{os.getpid()}", "x") as file:
    json.dump(record, file)
os.write(1, f"out {rank}\n".encode())
os.write(2, f"err {rank}\n".encode())
sys.exit("--fail-once" in sys.argv and attempt == "0")
