//! What each crate must not know.

use std::process::Command;

fn dependencies(package: &str) -> Vec<String> {
    let arguments = ["tree", "--locked", "--edges", "normal", "--prefix", "none", "--package", package];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let names = String::from_utf8(output.stdout).unwrap();
    names.lines().skip(1).filter_map(|line| line.split(' ').next()).map(str::to_owned).collect()
}

#[test]
fn crates_keep_to_their_jobs() {
    let boundaries: [(&str, &[&str]); 5] = [
        ("cubegate-conf", &["cubegate-protocol", "cubegate-ha", "arrow"]),
        ("cubegate-protocol", &["datafusion", "cubegate-ha"]),
        ("cubegate-ha", &["sqlparser", "cubegate-protocol"]),
        ("cubegate-gateway", &["datafusion", "parquet", "cubegate-engine"]),
        ("cubegate-engine", &["cubegate-gateway"]),
    ];
    for (package, unknown) in boundaries {
        let known = dependencies(package);
        assert!(!known.is_empty());
        assert_eq!(
            unknown.iter().find(|name| known.iter().any(|known| known == *name)),
            None,
            "in {package}"
        );
    }
}
