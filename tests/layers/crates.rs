//! What each crate must not know.

use std::process::Command;

use crate::{LAYERS, crate_folders, root};

fn dependencies(package: &str) -> Vec<String> {
    let arguments = ["tree", "--locked", "--edges", "normal", "--prefix", "none", "--package", package];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let names = String::from_utf8(output.stdout).unwrap();
    names.lines().skip(1).filter_map(|line| line.split(' ').next()).map(str::to_owned).collect()
}

#[test]
fn crates_keep_to_their_jobs() {
    let boundaries: [(&str, &[&str]); 7] = [
        ("cubegate-conf", &["cubegate-protocol", "cubegate-ha", "arrow"]),
        ("cubegate-protocol", &["datafusion", "cubegate-ha"]),
        ("cubegate-ha", &["sqlparser", "cubegate-protocol"]),
        ("cubegate-gateway", &["datafusion", "parquet", "cubegate-engine"]),
        ("cubegate-engine", &["cubegate-gateway"]),
        ("cubegate-cubes", &["cubegate-ha", "rdkafka", "ballista-core"]),
        ("cubegate-optimizer", &["cubegate-storage"]),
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

/// Cargo refuses only cycles, and not even those among the dependencies of tests.
#[test]
fn no_layer_uses_one_above_it() {
    let folders =
        Vec::from_iter(crate_folders().into_iter().filter(|it| it.starts_with(root().join("engine"))));
    assert_eq!(folders.len(), LAYERS.len(), "each crate of the engine needs its place among the layers");
    for folder in folders {
        let place = LAYERS.iter().position(|layer| folder.ends_with(layer)).unwrap();
        let manifest = std::fs::read_to_string(folder.join("Cargo.toml")).unwrap();
        let above = LAYERS[place + 1..].iter().find(|layer| manifest.contains(&format!("cubegate-{layer}")));
        assert_eq!(above, None, "in {}", folder.display());
    }
}
