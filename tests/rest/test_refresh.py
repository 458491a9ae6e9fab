"""Reading the per-user settings again."""

import requests

from harness.server import Gateway


def test_refreshed_user_defaults_reach_new_engines(tmp_path):
    def refresh(part="user_defaults_conf", user="root"):
        url = f"http://{gateway.host}:{gateway.http_port}/api/v1/admin/refresh/{part}"
        return requests.post(url, auth=(user, ""))

    def zone_of(user):
        return gateway.run("SET sql.time.zone", user=user)[0].rows[0][1]

    file = tmp_path / "cubegate-defaults.conf"
    with Gateway(tmp_path, "server.administrators=root", "___cy___.sql.time.zone=+03:00") as gateway:
        file.write_text("___ann___.sql.time.zone=+01:00\n___bob___.sql.time.zone=+02:00\n")
        assert refresh(user="ann").status_code == 403
        assert refresh("hadoop_conf").status_code == 404
        assert zone_of("ann") == "UTC"
        assert refresh().status_code == 200

        file.write_text("___bob___.sql.time.zone=nowhere\n")
        refused = refresh()
        assert (refused.status_code, "line 1" in refused.json()["message"]) == (424, True)
        assert [zone_of(user) for user in ("ann", "bob", "cy")] == ["UTC", "+02:00", "+03:00"]
