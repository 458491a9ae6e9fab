"""The generated schemas, cubes and queries of `tests/routing`, with the cluster and without."""

from ballista.cluster import ON_CLUSTER
from routing.difference import difference
from routing.generate.scenario import draw_scenario
from routing.session import Session


def test_the_cluster_changes_no_answer(cluster):
    cluster.add_executor("engine.threads=2")
    site, plans = cluster.add_site("compute=cluster"), []
    with Session(site.gateway, "off") as local, Session(site.gateway, "off") as unrouted:
        local.run("SET compute = local")
        for phase in draw_scenario(0, 8):
            site.run(*phase.statements)
            for query in phase.queries:
                expected = local.attempt(query)
                for session in (site.session, unrouted):
                    assert not difference(query, session.attempt(query), expected), query
                plans.append(str(unrouted.attempt(f"EXPLAIN {query}").rows))
    assert sum(ON_CLUSTER in it for it in plans) > len(plans) / 2
