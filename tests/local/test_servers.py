import os
import signal
import socket

import psycopg
import pytest
import redis

from config.launcher import programs
from config.launcher.errors import CannotStart
from config.launcher.ports import LOOPBACK, Ports
from config.launcher.postgres import Postgres
from config.launcher.process import Process
from config.launcher.redis import Redis


def query(server, sql):
    with psycopg.connect(server.url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


def test_postgres_is_durable_private_and_keeps_a_commit_through_every_kind_of_kill(home):
    with Postgres(home / "postgres") as server:
        wanted = {
            "fsync": "on",
            "synchronous_commit": "on",
            "server_encoding": "UTF8",
            "listen_addresses": LOOPBACK,
        }
        assert {name: query(server, f"SHOW {name}")[0][0] for name in wanted} == wanted
        with pytest.raises(psycopg.OperationalError, match="password"):
            psycopg.connect(server.url, password="wrong")
        query(server, "CREATE TABLE kept AS SELECT upper('ñ')")

        server.kill()
        server.start()
        assert query(server, "TABLE kept") == [("Ñ",)]

        os.kill(server.pid, signal.SIGKILL)
        with Postgres(home / "postgres") as next_run:
            assert query(next_run, "TABLE kept") == [("Ñ",)]


def test_data_of_a_version_that_is_not_installed_names_what_to_install(home):
    (home / "data").mkdir(parents=True)
    (home / "data" / "PG_VERSION").write_text("99\n")
    with pytest.raises(CannotStart, match="apt-get install postgresql-99"):
        Postgres(home)


def test_a_missing_server_names_what_to_install(home, monkeypatch):
    monkeypatch.setattr(programs, "POSTGRES_PLACES", ())
    monkeypatch.setenv("PATH", str(home))
    with pytest.raises(CannotStart, match="apt-get install postgresql"):
        Postgres(home)
    with pytest.raises(CannotStart, match="brew install redis"):
        Redis(home)


def test_redis_needs_its_password_and_restarts_at_the_same_address(home):
    with Redis(home / "redis") as server:
        with pytest.raises(redis.AuthenticationError):
            redis.Redis(LOOPBACK, server.port, retry=None).ping()
        first = server.pid
        server.freeze()
        server.restart()
        assert server.pid != first
        assert redis.Redis.from_url(server.url).ping()
    assert server.pids() == []


def test_a_claimed_port_is_not_given_out_again_before_its_server_listens():
    ours = Ports.free(3)
    other = Ports.free(prefer=ours.first + 2)
    assert other.first != ours.first + 2
    other.release()
    ours.release()


def test_a_port_that_another_server_offers_to_share_is_refused():
    with (
        socket.create_server((LOOPBACK, 0), reuse_port=True) as other,
        pytest.raises(CannotStart, match="in use"),
    ):
        Ports(other.getsockname()[1])


def test_a_process_that_dies_as_it_starts_shows_its_last_words(tmp_path):
    process = Process("web", ["sh", "-c", "echo no such setting"], log=tmp_path / "log", ready=lambda: False)
    with pytest.raises(CannotStart, match=r"web process exited as it started\.\nno such setting"), process:
        pass
