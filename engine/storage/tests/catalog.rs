//! The catalog's log, as two engines share it, and on a store that fails.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use chrono::Utc;
use cubegate_base::error::{Result, bail};
use cubegate_storage::catalog::{CatalogLog, Change, Content, Database, Name, Origin, Table, TableFile};
use cubegate_storage::ids::ObjectId;
use cubegate_storage::store::{Found, Opened, Store, Stores};
use cubegate_storage::transaction::Transaction;
use cubegate_storage::warehouse::{Area, DataFile, Pins, Warehouse};
use tempfile::TempDir;

fn open(folder: &TempDir, stores: Stores) -> (Warehouse, Result<CatalogLog>) {
    let warehouse = Warehouse::open(folder.path(), stores).unwrap();
    let log = CatalogLog::open(&warehouse).inspect(|_| drop(warehouse.create_folder("catalog")));
    (warehouse, log)
}

fn log_in(folder: &TempDir) -> CatalogLog {
    open(folder, Stores::default()).1.unwrap()
}

fn origin() -> Origin {
    Origin { id: ObjectId::random(), owner: "ann".to_owned(), created: Utc::now() }
}

fn database(name: &str) -> Vec<Change> {
    vec![Change::PutDatabase(Database { name: name.to_owned(), origin: origin(), mirrors: None })]
}

fn commit_path(folder: &TempDir, version: u64) -> std::path::PathBuf {
    let mut commits = std::fs::read_dir(folder.path().join("catalog")).unwrap().map(|it| it.unwrap().path());
    commits.find(|path| path.file_stem().unwrap().to_str().unwrap().parse() == Ok(version)).unwrap()
}

#[test]
fn the_loser_of_a_race_decides_again_on_the_winners_catalog() {
    let folder = TempDir::new().unwrap();
    let (one, other) = (log_in(&folder), log_in(&folder));
    let mut seen = Vec::new();
    let outcome = one.commit(None, |catalog| {
        seen.push(catalog.has_database("first"));
        if seen.len() == 1 {
            other.commit(None, |_| Ok(database("first")))?;
        }
        Ok(database("second"))
    });
    outcome.unwrap();
    assert_eq!(seen, [false, true]);
    let catalog = other.current().unwrap();
    assert!(catalog.has_database("first") && catalog.has_database("second") && catalog.version == 2);
}

#[test]
fn a_long_log_opens_whole() {
    let folder = TempDir::new().unwrap();
    let log = log_in(&folder);
    (0..130).for_each(|number| log.commit(None, |_| Ok(database(&format!("d{number}")))).unwrap());
    let catalog = log_in(&folder).current().unwrap();
    assert!((0..130).all(|number| catalog.has_database(&format!("d{number}"))));
}

#[test]
fn a_changed_or_lost_commit_is_noticed() {
    let folder = TempDir::new().unwrap();
    let log = log_in(&folder);
    for name in ["first", "second"] {
        log.commit(None, |_| Ok(database(name))).unwrap();
    }
    let failure =
        || open(&folder, Stores::default()).1.and_then(|log| log.current()).err().unwrap().to_string();
    let last = commit_path(&folder, 2);
    std::fs::write(&last, std::fs::read_to_string(&last).unwrap().replace("second", "secund")).unwrap();
    assert!(failure().contains("is damaged"), "{}", failure());
    std::fs::remove_file(last).unwrap();
    assert!(failure().contains("the catalog is damaged"), "{}", failure());
}

#[test]
fn a_draft_outlives_only_a_commit_that_succeeds() {
    let folder = TempDir::new().unwrap();
    let (warehouse, log) = open(&folder, Stores::default());
    let log = log.unwrap();
    let drafts = || std::fs::read_dir(folder.path().join("tables")).unwrap().count();
    assert!(log.commit(Some(warehouse.draft(Area::Tables, 0).unwrap()), |_| bail!(Invalid, "no")).is_err());
    assert_eq!(drafts(), 0);
    log.commit(Some(warehouse.draft(Area::Tables, 0).unwrap()), |_| Ok(database("first"))).unwrap();
    assert_eq!(drafts(), 1);
}

#[test]
fn of_two_transactions_that_replace_the_same_file_the_later_fails() {
    let folder = TempDir::new().unwrap();
    let (warehouse, log) = open(&folder, Stores::default());
    let (log, pins) = (log.unwrap(), Pins::new(&warehouse));
    let file = |path: &str| TableFile {
        written: DataFile { path: path.to_owned(), size: 1, rows: 1, checksum: None, index: None },
        partition: Vec::new(),
        moved_to: None,
        window: None,
    };
    let table = Arc::new(Table {
        name: Name { database: "default".to_owned(), name: "t".to_owned() },
        origin: origin(),
        columns: Vec::new(),
        comment: None,
        content: Content::Managed { files: vec![file("old")] },
        partitioned_by: Vec::new(),
    });
    log.commit(None, |_| Ok(vec![Change::PutTable(table.clone())])).unwrap();
    let [one, other] = ["one", "other"].map(|path| {
        let transaction = Transaction::begin(false);
        let change = Change::WriteFiles {
            table: table.name.clone(),
            removed: vec!["old".to_owned()],
            added: vec![file(path)],
        };
        transaction.write(&log, (&table, None), (None, pins.hold(1)), |_| Ok(vec![change])).unwrap();
        transaction
    });
    let committed = || log.current().unwrap().table(&table.name).unwrap().files().to_vec();
    assert_eq!(one.view(log.current().unwrap()).unwrap().table(&table.name).unwrap().files(), [file("one")]);
    assert_eq!(committed(), [file("old")]);
    one.commit(&log).unwrap();
    assert!(
        other.commit(&log).unwrap_err().to_string().contains("another session has changed the same rows")
    );
    assert_eq!(committed(), [file("one")]);
}

/// A disk that creates no files while it is full.
struct Filling {
    disk: Arc<dyn Store>,
    is_full: AtomicBool,
}

macro_rules! as_on_the_disk {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)+) => {
        $(fn $name(&self, path: &Path, $($argument: $type),*) -> Result<$result> {
            self.disk.$name(path, $($argument),*)
        })+
    };
}

impl Store for Filling {
    fn create(&self, path: &Path, content: Bytes) -> Result<bool> {
        if self.is_full.load(Ordering::Relaxed) {
            bail!(Storage, "the disk is full");
        }
        self.disk.create(path, content)
    }

    as_on_the_disk! {
        read() -> Option<Bytes>;
        replace(content: Bytes) -> ();
        overwrite(content: Bytes) -> ();
        append(content: &[u8]) -> ();
        begin() -> File;
        finish(written: &File) -> u64;
        open(size: u64) -> Opened;
        find() -> Option<Found>;
        list() -> Vec<Found>;
        walk() -> Vec<Found>;
        remove() -> ();
        create_folder() -> ();
    }
}

#[test]
fn a_commit_that_the_store_refuses_changes_nothing() {
    let folder = TempDir::new().unwrap();
    let store = Arc::new(Filling { disk: Stores::default().disk, is_full: false.into() });
    let log = open(&folder, Stores { disk: store.clone(), ..Stores::default() }).1.unwrap();
    log.commit(None, |_| Ok(database("first"))).unwrap();
    store.is_full.store(true, Ordering::Relaxed);
    assert!(log.commit(None, |_| Ok(database("lost"))).unwrap_err().to_string().contains("the disk is full"));
    store.is_full.store(false, Ordering::Relaxed);
    log.commit(None, |_| Ok(database("second"))).unwrap();
    let catalog = log_in(&folder).current().unwrap();
    assert_eq!((catalog.version, catalog.has_database("lost")), (2, false));
}
