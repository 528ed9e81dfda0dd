import pytest


@pytest.fixture
def administrator_client(client, make_user):
    client.force_login(make_user("administrator", "administrator"))
    return client
