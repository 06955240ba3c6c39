"""torch_suite.py BACKEND RANKS [PATTERN]: runs PyTorch's own tests of a backend.

It prints a JSON object that gives each test's outcome: passed, skipped, or why it failed. The ranks
of each test are forked from this process, so that PyTorch is imported only once.
"""

import json
import multiprocessing
import os
import re
import sys
import tempfile
import unittest
from unittest import mock

BACKEND, RANKS, PATTERN = [*sys.argv[1:], ""][:3]
del sys.argv[1:]
# The suite chooses its tests by this name when it is imported, and must choose Gloo's.
os.environ.update(BACKEND="gloo", WORLD_SIZE=RANKS, OMP_NUM_THREADS="1")
FOLDER = tempfile.TemporaryDirectory()
os.environ["INIT_METHOD"] = f"file://{FOLDER.name}/store"

import torch._dynamo  # noqa: E402, F401 (or else each rank would import it)
import torch.distributed as dist  # noqa: E402
from torch.testing._internal.distributed import distributed_test as suite  # noqa: E402

import distspawn.torch  # noqa: E402, F401


class Tests(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        self._start_processes(multiprocessing.get_context("fork").Process)

    @classmethod
    def _run(cls, *arguments, **keywords):
        os.dup2(2, 1)
        super()._run(*arguments, **keywords)


class AlsoGloo(str):
    """Our name, for tests that compare the backend's with Gloo's as they run."""

    __hash__ = str.__hash__

    def __eq__(self, other):
        return other in ("gloo", BACKEND)


def on_our_backend(make_group):
    def make(*arguments, backend=None, **keywords):
        return make_group(*arguments, backend=BACKEND if backend == "gloo" else backend, **keywords)

    return make


def stand_in_for_gloo():
    """Groups for which a test names Gloo get our backend too, and so do the profiler's checks."""
    suite.BACKEND = AlsoGloo(BACKEND)
    suite.PROFILING_SUPPORTED_BACKENDS.append(BACKEND)
    suite.SEND_RECV_PROFILING_SUPPORTED_BACKENDS.append(BACKEND)
    dist.init_process_group = on_our_backend(dist.init_process_group)
    dist.new_group = on_our_backend(dist.new_group)


def outcome(name):
    result = unittest.TestResult()
    with mock.patch.object(sys, "stdout", sys.stderr):
        unittest.TestSuite([Tests(name)]).run(result)
    problems = [text for _, text in result.errors + result.failures]
    summary = problems[0] if problems else "skipped" if result.skipped else "passed"
    print(name, "failed" if problems else summary, file=sys.stderr, flush=True)
    return summary


if BACKEND != "gloo":
    stand_in_for_gloo()
names = unittest.defaultTestLoader.getTestCaseNames(Tests)
print(json.dumps({name: outcome(name) for name in names if re.search(PATTERN, name)}))
