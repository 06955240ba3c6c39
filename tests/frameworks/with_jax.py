import json
import os

import jax
from jax.experimental import multihost_utils

jax.distributed.initialize()
ranks = multihost_utils.process_allgather(jax.process_index()).tolist()
assert ranks == list(range(jax.process_count()))
record = {"rank": jax.process_index(), "size": jax.process_count(), "result": ranks}
os.write(1, f"{json.dumps(record)}\n".encode())
