import pytest

from release.trees import RELEASES, build_damaged, build_release


@pytest.fixture(scope="session", params=RELEASES)
def release(request):
    return build_release(RELEASES[request.param])


@pytest.fixture(scope="session")
def first_release():
    return build_release(next(iter(RELEASES.values())))


@pytest.fixture(scope="session")
def damaged(first_release):
    return build_damaged(first_release)
