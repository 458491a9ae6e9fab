//! The definition that a refusal offers must really answer the query.

use crate::site;

#[tokio::test]
async fn the_advised_cube_answers() {
    let site = site();
    let gateway = site.gateway(&[]);
    let session = gateway.session("ann").await;
    session.run_all(&[
        "CREATE TABLE shops AS SELECT CAST(value AS INT) AS id, 'it\\'s ' || value AS `the city` FROM range(3)",
        "CREATE TABLE sales AS SELECT value AS id, value % 4 AS buyer, value % 3 AS seller, value * 0.5 AS price FROM range(20)",
    ]).await;
    let queries = [
        "SELECT COUNT(*) FROM sales",
        "SELECT DISTINCT buyer FROM sales WHERE id > 3",
        "SELECT `the city`, SUM(price * (1 - buyer)), AVG(CAST(price AS INT)) FROM shops, sales WHERE seller = shops.id GROUP BY 1",
        "SELECT b.id, s.id, COUNT(DISTINCT price), PERCENTILE_APPROX(price, 0.9) FROM sales JOIN shops s ON seller = s.id \
            LEFT JOIN shops b ON buyer = b.id GROUP BY ROLLUP (b.id, s.id)",
        "SELECT SUM(IF(price BETWEEN 1 AND 2 OR id IN (7, 8), price, 0)), INTERSECT_COUNT(buyer, seller, array(0, 1)), \
            MAX(n) FROM sales JOIN (SELECT MAX(id) AS n FROM shops) ON seller < n",
    ];
    for query in queries {
        session.run("SET cube.routing = require").await;
        let refusal = session.fail(query).await.message;
        let (_, definition) = refusal.split_once("this would answer: ").expect(&refusal);
        let definition = definition.split("; ").next().unwrap();
        assert!(session.run(&format!("EXPLAIN {query}")).await.contains(definition));
        session.run_all(&[definition, "BUILD CUBE new_cube"]).await;
        let sorted = |rows: String| std::collections::BTreeSet::from_iter(rows.lines().map(str::to_owned));
        let from_cube = sorted(session.run(query).await);
        session.run_all(&["DROP CUBE new_cube", "SET cube.routing = off"]).await;
        assert_eq!(from_cube, sorted(session.run(query).await), "{definition}");
    }
}
