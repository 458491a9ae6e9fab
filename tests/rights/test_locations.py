"""Which files a user may name."""

import pytest

from rights.tenants import FORBIDDEN, SHOP

OUTSIDE = "is outside the source.allowed.locations of user"


def table(location, name="t"):
    return f"CREATE EXTERNAL TABLE {name} STORED AS CSV LOCATION '{location}'"


@pytest.fixture
def site(start, tmp_path):
    for folder in ("open/data", "open-not", "bobs"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "a.csv").write_text(f"word\n{folder}\n")
    allowed = "source.allowed.locations"
    return start(
        f"{allowed}={tmp_path}/open",
        f"___bob___.{allowed}={tmp_path}/bobs",
        f"___cat___.{allowed}={tmp_path}",
    )


def test_a_location_is_judged_where_it_really_is(site, tmp_path):
    (tmp_path / "open/link").symlink_to(tmp_path / "open-not")
    (tmp_path / "open/dangling").symlink_to(tmp_path / "missing")
    (tmp_path / "inward").symlink_to(tmp_path / "open/data")
    outside = ["open-not", "open/../open-not", "open/link/a.csv", "open/link/../bobs", "open/no/../../bobs"]
    for location in (*outside, "open/dangling", "open/dangling/x", "missing", "bobs", "home/secret"):
        for prefix in ("", "file://"):
            site.eve.refused(table(f"{prefix}{tmp_path}/{location}"), OUTSIDE, FORBIDDEN)
    site.eve.refused(table(tmp_path / "open"), OUTSIDE, FORBIDDEN)
    site.eve.refused(table("s3://bucket/x"), "only an administrator can name a network address", FORBIDDEN)
    site.eve.refused(f"SET source.allowed.locations = {tmp_path}", "belongs to the server")
    for user, name, location in (
        (site.eve, "e", "inward"),
        (site.bob, "b", "bobs"),
        (site.root, "r", "open-not"),
    ):
        assert len(user.run(table(tmp_path / location, name), f"SELECT * FROM {name}")) == 1


def test_the_home_folder_and_the_warehouse_are_never_allowed(site, tmp_path):
    site.ann.run(*SHOP)
    cuboid = next((site.home / "warehouse/cubes").rglob("cuboid*.parquet"))
    (tmp_path / "bobs/cuboid.parquet").symlink_to(cuboid)
    for location in (cuboid, cuboid.parent, site.home / "users.json", tmp_path, tmp_path / "bobs"):
        site.cat.refused(table(location).replace("CSV", "PARQUET"), OUTSIDE, FORBIDDEN)


def test_a_link_that_appears_later_is_not_followed(site, tmp_path):
    site.eve.run(table(tmp_path / "open/data"))
    (tmp_path / "open/data/b.csv").symlink_to(tmp_path / "open-not/a.csv")
    for user in (site.eve, site.root):
        user.refused("SELECT * FROM t", OUTSIDE)
    (tmp_path / "open/data").rename(tmp_path / "open/moved")
    (tmp_path / "open/data").symlink_to(tmp_path / "bobs")
    site.eve.refused("SELECT * FROM t", OUTSIDE)


def test_a_second_table_does_not_get_round_the_grants_of_the_first(site, tmp_path):
    site.root.run(table(tmp_path / "open/data", "guarded"))
    for location in ("open", "open/data", "open/data/a.csv"):
        site.eve.refused(table(tmp_path / location), "has files of a table", FORBIDDEN)
    site.root.run("GRANT SELECT ON guarded TO USER eve")
    site.eve.run(table(tmp_path / "open/data"), "CREATE CUBE c FROM t DIMENSIONS (word)")
    site.eve.refused(f"EXPORT CUBE c TO '{tmp_path}/open/data/x'", "in the folder of an external table")


def test_exports_and_imports_keep_to_the_same_bounds(site, tmp_path):
    ann, eve, export = site.ann, site.eve, tmp_path / "open/export"
    ann.run(*SHOP, "GRANT SELECT ON CUBE totals TO USER eve")
    ann.refused(f"EXPORT CUBE totals TO '{tmp_path}/open-not/x'", OUTSIDE)
    eve.refused(f"EXPORT CUBE shop.totals TO '{export}'", "not found")
    ann.run(f"EXPORT CUBE totals TO '{export}'", "DROP CUBE totals", "GRANT ALL ON DATABASE shop TO USER eve")
    eve.refused(f"IMPORT CUBE FROM '{site.home}/warehouse'", OUTSIDE)
    eve.refused(f"IMPORT CUBE FROM '{export}'", "does not own table shop.sales", FORBIDDEN)

    cuboid = next(export.rglob("cuboid*.parquet"))
    cuboid.symlink_to(cuboid.rename(tmp_path / "elsewhere"))
    ann.refused(f"IMPORT CUBE FROM '{export}'", "which is outside it")
    (tmp_path / "elsewhere").replace(cuboid)
    ann.run(f"IMPORT CUBE FROM '{export}'")

    site.root.run(table(tmp_path / "open-not"), "CREATE CUBE c FROM t DIMENSIONS (word)", "BUILD CUBE c")
    site.root.run(f"EXPORT CUBE c TO '{export}2'", "DROP TABLE t CASCADE")
    eve.refused(f"IMPORT CUBE FROM '{export}2'", OUTSIDE)


def test_not_even_an_administrator_can_name_the_secrets(shop, tmp_path):
    (tmp_path / "link").symlink_to(shop.home / "secret")
    for path in (shop.home / "secret", shop.home / "users.json", shop.home, tmp_path / "link"):
        shop.root.refused(
            f"CREATE EXTERNAL TABLE t (s STRING) STORED AS TEXTFILE LOCATION '{path}'", "secrets"
        )
