from harness import tpch
from harness.server import Gateway


def test_all_queries_give_duckdbs_rows_and_five_come_from_cubes(tmp_path):
    data, routes = tpch.generate(tmp_path, 0.02), {}
    with Gateway(tmp_path / "home") as gateway, tpch.open_in_duckdb(data) as reference:
        tpch.create_in_cubegate(gateway, data)
        for name, query in tpch.QUERIES.items():
            answer, route = gateway.run(query, tpch.LAST_ROUTE)
            tpch.require_same(name, answer.rows, reference.execute(query).fetchall())
            routes[name] = route.rows[0][0]
    assert len(routes) == 22
    assert {name: routes[name] for name in tpch.FROM_CUBES} == dict.fromkeys(tpch.FROM_CUBES, "cube")
