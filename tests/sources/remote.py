"""What the tests of connections share."""

from harness.mariadb import MariaDb
from harness.postgres import Postgres
from harness.server import quote

PASSWORD = "hunter2-xyzzy"


def options(**values):
    return "OPTIONS (" + ", ".join(f"{key} = {quote(value)}" for key, value in values.items()) + ")"


def connection(name, kind, port, host="127.0.0.1", **values):
    return f"CREATE OR REPLACE CONNECTION {name} TYPE {kind} {options(host=host, port=port, **values)}"


class Remote:
    """A server with the database or schema `shop`. Its account `app` may do anything there."""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.__exit__()

    def connection(self, name, **changes):
        """A change to None leaves that option out."""
        values = {"port": self.server.port} | self.login | changes
        return connection(name, self.kind, **{key: it for key, it in values.items() if it is not None})


class RemotePostgres(Remote):
    kind, login = "POSTGRESQL", {"user": "app", "password": PASSWORD, "database": "postgres"}

    def __init__(self, _folder, identity=None):
        self.server = Postgres(identity)
        self.log = self.server.log
        self.server.run(f"CREATE USER app PASSWORD '{PASSWORD}' IN ROLE postgres", "CREATE SCHEMA shop")

    def run(self, *statements):
        return self.server.run("SET search_path = shop", *statements)

    def clear(self):
        self.run("SET client_min_messages = warning", "DROP SCHEMA shop CASCADE", "CREATE SCHEMA shop")

    def load(self, table, file):
        self.run(f"\\copy {table} FROM '{file}' CSV HEADER")


class RemoteMySql(Remote):
    kind, login = "MYSQL", {"user": "app", "password": PASSWORD}

    def __init__(self, folder, identity=None):
        tls = [f"--ssl-cert={identity.certificate}", f"--ssl-key={identity.key}"] if identity else []
        log = folder / "statements.log"
        self.server = MariaDb(
            folder, *tls, "--general-log", f"--general-log-file={log}", "--innodb-flush-log-at-trx-commit=0"
        )
        self.log = lambda: log.read_text(errors="replace")
        self.server.run(f"GRANT ALL ON *.* TO app IDENTIFIED BY '{PASSWORD}'", "CREATE DATABASE shop")

    def run(self, *statements):
        """Names are quoted as in PostgreSQL, and a backslash stands for itself."""
        return self.server.run("USE shop", "SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'", *statements)

    def clear(self):
        self.run("DROP DATABASE shop", "CREATE DATABASE shop")

    def load(self, table, file):
        fields = "FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '\"' IGNORE 1 LINES"
        self.server.run("USE shop", f"LOAD DATA LOCAL INFILE '{file}' INTO TABLE {table} {fields}")


def error(session, *statements):
    """Of the first statement that fails."""
    for statement in statements:
        outcome = session.attempt(statement)
        assert not outcome.is_breakdown, outcome.error
        if outcome.error_number:
            return outcome.error
    raise AssertionError(f"{statements} gave {outcome.rows}")


def first_column(session, statement):
    return [row[0] for row in session.run(statement)]


def tables(session):
    return sorted(first_column(session, "SHOW TABLES"))


def columns(session, table):
    described = session.run(f"DESCRIBE {table}")
    return {name: kind.lower() for name, kind, *_ in described if name and name[0] != "#"}


def statuses(session, statement):
    """What SHOW CUBES or SHOW SEGMENTS gives as each one's status."""
    shown = session.attempt(statement)
    assert not shown.error, shown.error
    position = [column[0] for column in shown.columns].index("status")
    return [row[position] for row in shown.rows]


def routed(session, query):
    rows = session.run(query)
    ((route,),) = session.run("SELECT route FROM system.queries ORDER BY started DESC LIMIT 1")
    return route, rows
