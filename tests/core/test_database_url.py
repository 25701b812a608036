import pytest

from config.environment import database


@pytest.mark.parametrize(
    ("hosts", "host", "port"),
    [
        ("a:1,b:2", "a,b", "1,2"),
        ("a:6432,b", "a,b", "6432,"),
        ("a,b:2", "a,b", ",2"),
        ("[::1]:1,b:2", "::1,b", "1,2"),
    ],
)
def test_each_of_several_hosts_keeps_its_own_port_and_only_the_primary_is_used(hosts, host, port):
    found = database(f"postgres://ana:p%2Cw@{hosts}/cuadre?sslmode=require")
    assert (found["HOST"], found["PORT"], found["PASSWORD"]) == (host, port, "p,w")
    assert found["OPTIONS"] == {"sslmode": "require", "target_session_attrs": "read-write"}


def test_a_single_host_may_be_read_only_and_a_given_choice_stands():
    assert "target_session_attrs" not in database("postgres://a/cuadre").get("OPTIONS", {})
    assert database("postgres://a,b/cuadre?target_session_attrs=any")["OPTIONS"] == {
        "target_session_attrs": "any"
    }
