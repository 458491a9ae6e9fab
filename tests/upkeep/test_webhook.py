import json
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from queue import Queue
from threading import Thread

import pytest

from upkeep.site import SALES


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posts.put((self.path, self.headers["Content-Type"], body))
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 204)
        self.end_headers()


@pytest.fixture
def hook():
    """It answers with its `statuses`, and then with success."""
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.posts, server.statuses = Queue(), []
        Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


@pytest.fixture
def site(start, hook):
    started = start(f"job.webhook.url=http://127.0.0.1:{hook.server_port}/jobs?key=sesame")
    started.run(*SALES)
    return started


def test_finished_and_failed_jobs_are_posted_and_canceled_ones_are_not(site, hook):
    site.run(f"CANCEL JOB '{site.block()}'")
    job = site.await_job(site.value("BUILD CUBE c ASYNC"))
    path, content_type, body = hook.posts.get(timeout=120)
    assert (path, content_type) == ("/jobs?key=sesame", "application/json")
    for moment in ("submitted", "ended"):
        assert datetime.fromisoformat(body.pop(moment)).replace(tzinfo=None) == job[moment]
    expected = {
        "cube": "default.c",
        "kind": "build",
        "state": "finished",
        "submitter": "tester",
        "error": None,
    }
    assert body == {"id": job["id"], **expected}

    site.run("CREATE CUBE bad FROM sales DIMENSIONS (CAST(buyer AS INT) AS number)")
    cause = site.error("REFRESH CUBE bad")
    _, _, body = hook.posts.get(timeout=120)
    assert (body["kind"], body["state"], body["error"]) == ("refresh", "failed", cause)


def test_a_post_is_tried_three_times_and_fails_no_job(site, hook):
    hook.statuses += [500, 503, 404]
    job = site.value("BUILD CUBE c ASYNC")
    site.await_log(job, "webhook")
    assert [body["id"] for _, _, body in hook.posts.queue] == [job] * 3
    assert "sesame" not in site.await_job(job)["log"]


def test_the_address_is_the_operator_s_alone(site, hook):
    assert "job.webhook.url" in site.error(
        f"SET job.webhook.url = 'http://127.0.0.1:{hook.server_port}/mine'"
    )
    assert "sesame" not in str([site.run("SET"), site.session.attempt("SET job.webhook.url")])
