//! The commands, as a shell runs them.

use cubegate_tests::assert_contains;

use crate::site;

#[test]
fn sql_prints_tables_csv_and_json() {
    let site = site();
    let gateway = site.gateway(&[]);
    let sql = "SELECT * FROM (VALUES (-1.50, '=1+1', 'a,\"b\"'), (NULL, '倉\u{1b}', NULL)) AS t (price, text, more); SELECT 1 a, 2 a WHERE false";
    let print = |options: &[&str]| site.run(&[&["sql", "-u", &gateway.address, "-e", sql], options].concat());
    let (code, table, times) = print(&[]);
    let expected = "\
        +-------+----------+-------+\n\
        | price | text     | more  |\n\
        +==========================+\n\
        | -1.50 | =1+1     | a,\"b\" |\n\
        |  NULL | 倉\\u{1b} | NULL  |\n\
        +-------+----------+-------+\n\
        +---+---+\n| a | a |\n+=======+\n+---+---+\n";
    assert_eq!((code, table.as_str()), (0, expected));
    assert_eq!(
        Vec::from_iter(times.lines().filter_map(|line| line.split(" (").next())),
        ["2 rows", "0 rows"]
    );
    assert_eq!(
        print(&["--format", "csv"]).1,
        "price,text,more\n-1.50,'=1+1,\"a,\"\"b\"\"\"\n,倉\u{1b},\na,a\n"
    );
    assert_contains(print(&["--format", "csv", "--raw"]).1, "-1.50,=1+1,");
    let json = r#"[{"price":-1.50,"text":"=1+1","more":"a,\"b\""},
 {"price":null,"text":"倉\u001b","more":null}]
[]
"#;
    assert_eq!(print(&["--format", "json", "-q"]), (0, json.to_owned(), String::new()));
}

#[test]
fn a_script_stops_at_its_first_failure() {
    let site = site();
    let gateway = site.gateway(&[]);
    let script = site.write(
        "script.sql",
        "\u{feff}SELECT current_user() AS `a;`, current_database() d;\r\n\r\nSELECT nothing;\r\nSELECT 3",
    );
    let url = format!("jdbc:hive2://{}/system;user=ann", gateway.address);
    let (code, rows, errors) = site.run(&["sql", "-u", &url, "-q", "--format", "csv", "-f", &script]);
    assert_eq!((code, rows.as_str()), (1, "a;,d\nann,system\n"));
    assert_eq!(errors, "Error: the statement at line 3: column 'nothing' not found (line 1, column 8)\n");
    let from_old_mac = site.write("script.sql", "-- first\rSELECT 1 a -- second\r, 2 b;\r");
    assert_eq!(site.run(&["sql", "-u", &url, "-q", "--format", "csv", "-f", &from_old_mac]).1, "a,b\n1,2\n");
}

#[test]
fn a_command_that_cannot_start_says_why() {
    let site = site();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let (port_setting, in_use) = (
        format!("kyuubi.frontend.thrift.binary.bind.port={port}"),
        format!("cannot listen on 127.0.0.1:{port}: Address"),
    );
    let settings = site.write("bad.conf", "# Memory\nengine.memory = plenty\n");
    let cases: [(&[&str], &str); 7] = [
        (&["serve", "-c", &port_setting], &in_use),
        (&["engine", "--port", &port], &in_use),
        (
            &["serve", "--conf", &settings],
            "bad.conf: line 2: setting 'engine.memory' cannot be 'plenty': expected a size",
        ),
        (&["serve", "--conf", "missing.conf"], "missing.conf: No such file"),
        (&["serve", "-c", "warehouse"], "-c takes KEY=VALUE"),
        (&["sql", "-f", "missing.sql"], "cannot read missing.sql"),
        (&["demo", "--scale", "0"], "the scale is from 0.001 to 1000"),
    ];
    for (arguments, cause) in cases {
        let (code, _, errors) = site.run(arguments);
        assert_ne!(code, 0);
        assert_contains(errors, cause);
    }
}

#[test]
fn the_demo_compares_all_queries_and_leaves_its_cube() {
    let site = site();
    let (code, report, errors) = site.run(&["demo", "--scale", "0.002"]);
    assert_eq!(code, 0, "{errors}");
    assert_eq!(report.lines().filter(|line| line.starts_with('Q')).count(), 13);
    assert_contains(&report, "All 13 queries gave the same rows");
    assert_contains(&report, "sql -u 127.0.0.1:10009/demo_0_002");
    let gateway = site.gateway(&[]);
    assert_contains(
        site.run(&["sql", "-u", &format!("{}/demo_0_002", gateway.address), "-e", "SHOW CUBES"]).1,
        "ready",
    );
}
