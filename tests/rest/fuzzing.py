"""Runs Schemathesis, with the names and ids of real things among its values."""

import json
import subprocess
import sys

from rest.shops import APRIL, JANUARY, Shop
from rights.tenants import PASSWORD
from upkeep.site import BY_CITY

CHECKS = "not_a_server_error,response_schema_conformance,content_type_conformance"
DRAIN = "/api/v1/admin/server/{server}"


def _known_values(api):
    shop = Shop(api, "shop")
    job = api.await_job(shop.submit()["id"])["id"]
    # In an engine of its own, which is not the one that is stopped by default.
    session = api.open({"engine.share.level.subdomain": "kept", "use:database": "shop"})
    statements = [BY_CITY, "SELECT * FROM shop.sales", "SHOW CUBES", "SELECT ?", "SET"]
    return {
        ("path.session", "body.session"): [session],
        ("path.operation",): [api.start(session, it) for it in statements[:3]],
        ("path.job",): [job],
        ("path.number",): [17, 47],
        ("path.database", "path.cube", "query.project", "body.project", "body.database"): ["shop"],
        ("body.sql", "body.statement"): statements,
        ("body.start", "body.startTime"): [JANUARY],
        ("body.end", "body.endTime"): [APRIL],
    }


def _configuration(api):
    lines = ["[cache]", "enabled = false"]
    for number, (places, values) in enumerate(_known_values(api).items()):
        lines += [f"[dictionaries.known{number}]", f"values = {json.dumps(values)}"]
        for place in places:
            lines += [f'[parameters."{place}"]', f'dictionary = "known{number}"', "probability = 0.8"]
    return "\n".join(lines)


def fuzz(api, folder, *options):
    """All that it writes goes into the folder."""
    (folder / "schemathesis.toml").write_text(_configuration(api))
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/api/v1/openapi.json", *options]
    command += ["--auth", f"{api.user}:{PASSWORD}", "--checks", CHECKS, "--exclude-path", DRAIN]
    command += ["--generation-database=none", "--generation-with-security-parameters=false"]
    command += ["--suppress-health-check=all", "--request-timeout=120", "--max-redirects=0", "--no-color"]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
