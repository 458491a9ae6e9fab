"""The OpenAPI document, and Schemathesis against it."""

import schemathesis

from rest.api import Api
from rest.fuzzing import DRAIN, fuzz
from rest.scrape import Scrape


def test_the_document_is_valid_and_names_each_operation_once(ann):
    document = ann.get("openapi.json")
    schemathesis.openapi.from_dict(document).validate()
    names = [it["operationId"] for methods in document["paths"].values() for it in methods.values()]
    assert len(set(names)) == len(names) > 60


def test_schemathesis_finds_no_server_error_and_no_response_that_differs(start, tmp_path):
    root = Api(start(), "root")
    done = fuzz(root, tmp_path, "--seed=1", "--phases=fuzzing", "--max-examples=6", "--no-shrink")
    assert done.returncode == 0, done.stdout
    counted = [labels for labels, _ in Scrape(root).labelled("http_request_seconds_count")]
    reached = {it["route"] for it in counted if it["status"] in ("200", "202", "409")}
    assert set(root.get("openapi.json")["paths"]) - reached == {DRAIN, "/api/v1/kylin-import"}
