import pytest

from harness.sandbox.ports import named_ports


@pytest.mark.parametrize(
    ("command", "env", "ports"),
    [
        ("curl -O http://localhost:8081/jdk.tgz http://[::1]:81 LOCALHOST:82.", {}, {8081, 81, 82}),
        ("", {"https_proxy": "http://me:1234@127.0.0.1:3128/", "NO_PROXY": "localhost:9"}, {3128}),
        ("psql -h localhost -p 5433; nc 127.0.0.1 25; connect(('localhost', 26))", {}, {5433, 25, 26}),
        ('serve --port 70 --db-port=71 {"dbPort": 72}', {"PGPORT": "73", "DB_PORT": "74"}, {*range(70, 75)}),
        ("postgresql+psycopg://me:pw@localhost/shop http://localhost", {}, {5432, 80}),
        ("redis://localhost:6380 odd://localhost", {}, {6380}),
        ("curl example.test:8080 localhost.test:81 my-localhost:82 http://localhost@example.test", {}, set()),
        ("export 8080; sleep 22; ping localhost 10.0.0.1", {"TRANSPORT": "2", "TIMEOUT": "5432"}, set()),
    ],
)
def test_only_ports_that_are_named_for_this_machine_are_found(command, env, ports):
    assert named_ports([command], env) == ports
