import os

import pytest

pytest.register_assert_rewrite("harness", "oracle")

from harness import PLUGIN, Cluster, need  # noqa: E402


def start(options):
    need(PLUGIN.exists(), "the plugin, which was left out of this build")
    need({0, 1} <= os.sched_getaffinity(0), "CPUs 0 and 1")
    return Cluster(options)


@pytest.fixture(scope="session")
def shared_cluster():
    cluster = start("-N4 --gpus 4")
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(shared_cluster, tmp_path):
    """Four nodes with four stand-in GPUs each, for tests that leave them as they were."""
    shared_cluster.cwd = tmp_path
    yield shared_cluster
    shared_cluster.check_and_tidy()


@pytest.fixture
def boot(tmp_path):
    """Boots a cluster for this test alone, with the given options of private-cluster."""
    clusters = []

    def boot_one(options=""):
        clusters.append(start(options))
        clusters[-1].cwd = tmp_path
        return clusters[-1]

    yield boot_one
    try:
        for cluster in clusters:
            cluster.check_and_tidy()
    finally:
        for cluster in clusters:
            cluster.close()


def pytest_unconfigure(config):
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, failed, errors, skipped = (
        len(stats.get(outcome, [])) for outcome in ("passed", "failed", "error", "skipped")
    )
    print(
        f"{passed} passed, {failed + errors} failed" + (f", {skipped} skipped" if skipped else "")
    )
