//! The ids of strings must mean the same wherever they meet.

use futures::future::join_all;

use crate::site;

#[tokio::test]
async fn builds_that_run_at_once_never_mix_their_ids() {
    let site = site();
    let gateway = site.gateway(&[]);
    let sessions = join_all(["ann", "bob", "eve"].map(|user| gateway.session(user))).await;
    let [ann, bob, reader] = sessions.as_slice() else { unreachable!() };
    ann.run_all(&[
        "CREATE TABLE t AS SELECT DATE '2024-01-01' + CAST(value % 60 AS INT) AS day, 'u' || value % 7001 AS name FROM range(50000)",
        "CREATE CUBE c FROM t DIMENSIONS (day) MEASURES (COUNT(DISTINCT name)) PARTITION BY day CUBOIDS (BASE, ())",
    ]).await;
    let query =
        "SELECT COUNT(DISTINCT name), INTERSECT_COUNT(name, day, array('2024-01-01', '2024-02-11')) FROM t";
    let expected = reader.run(query).await;
    ann.run("BUILD CUBE c").await;
    reader.run("SET cube.routing = require").await;
    let keep_reading = async {
        for _ in 0..20 {
            assert_eq!(reader.run(query).await, expected);
        }
    };
    tokio::join!(ann.run_all(&["REFRESH CUBE c"; 3]), bob.run_all(&["REFRESH CUBE c"; 3]), keep_reading);
    assert_eq!(reader.run(query).await, expected);
}
