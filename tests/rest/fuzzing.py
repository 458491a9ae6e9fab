"""Runs Schemathesis, with the names and ids of real things among its values."""

import json
import subprocess
import sys

from rest.shops import APRIL, JANUARY, Shop
from rights.tenants import PASSWORD
from upkeep.site import BY_CITY

CHECKS = "not_a_server_error,response_schema_conformance,content_type_conformance"
DRAIN = "/api/v1/admin/server/{server}"
# What these get is spare, so that the others still find theirs.
DESTRUCTIVE = r"^DELETE /(api/v1/(admin|sessions)/|.*\{cube\}$)|^PUT /api/v1/operations/"
STATEMENTS = [BY_CITY, "SELECT * FROM shop.sales", "SHOW CUBES", "SELECT ?", "SET"]


def _session(api, subdomain):
    """In an engine of its own, which is not the one that is stopped by default."""
    return api.open({"engine.share.level.subdomain": subdomain, "use:database": "shop"})


def _known(api, shop):
    session = _session(api, "kept")
    return {
        ("path.session", "body.session"): [session],
        ("path.operation",): [api.start(session, it) for it in STATEMENTS[:3]],
        ("path.job",): [api.await_job(shop.submit()["id"])["id"]],
        ("path.number",): [17, 47],
        ("path.part",): ["user_defaults_conf"],
        ("path.database", "path.cube", "query.project", "body.project", "body.database"): ["shop"],
        ("body.sql", "body.statement"): STATEMENTS,
        ("body.start", "body.startTime"): [JANUARY],
        ("body.end", "body.endTime"): [APRIL],
    }


def _spare(api, shop):
    session, cubes = _session(api, "kept"), [f"spare{it}" for it in range(6)]
    shop.run(*(f"CREATE CUBE {it} FROM sales DIMENSIONS (store)" for it in cubes))
    return {
        ("path.session",): [_session(api, "kept") for _ in range(12)],
        ("path.operation",): [api.start(session, "SELECT 1") for _ in range(12)],
        ("path.engine",): [api.get(f"sessions/{_session(api, 'spare')}")["engineId"]],
        ("path.cube",): cubes,
    }


def _bindings(table, values):
    for places, choices in values.items():
        name = f"{table}-{places[0]}"
        yield f'[dictionaries."{name}"]\nvalues = {json.dumps(choices)}'
        yield from (f'[{table}."{it}"]\ndictionary = "{name}"\nprobability = 0.9' for it in places)


def _configuration(api):
    shop = Shop(api, "shop")
    return "\n".join(
        [
            "[cache]\nenabled = false",
            "[phases.fuzzing.extra-data-sources]\nresponses = false",
            "[phases.coverage.extra-data-sources]\nresponses = false",
            *_bindings("parameters", _known(api, shop)),
            f"[[operations]]\ninclude-name-regex = '{DESTRUCTIVE}'",
            *_bindings("operations.parameters", _spare(api, shop)),
        ]
    )


def fuzz(api, folder, *options):
    """All that it writes goes into the folder."""
    (folder / "schemathesis.toml").write_text(_configuration(api))
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/api/v1/openapi.json", *options]
    command += ["--auth", f"{api.user}:{PASSWORD}", "--checks", CHECKS, "--exclude-path", DRAIN]
    command += ["--generation-database=none", "--generation-with-security-parameters=false"]
    command += ["--suppress-health-check=all", "--request-timeout=120", "--max-redirects=0", "--no-color"]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
