import pytest

from support.serving import client_of, serving


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="session")
def server(home):
    with serving(home, max_upload_bytes=1 << 20, host_names=frozenset({"lab.test"})) as server:
        yield server


@pytest.fixture
def client(server):
    with client_of(server) as client:
        yield client


@pytest.fixture
def upload(client):
    """Gives the path of the module in some text."""
    return lambda text: f"/api/modules/{client.post('/api/modules', content=text).json()['id']}"
