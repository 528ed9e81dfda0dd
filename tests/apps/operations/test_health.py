def test_healthz_needs_no_login(client, db):
    assert client.get("/healthz").json()["status"] == "ok"
