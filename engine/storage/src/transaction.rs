//! Holds a session's writes to tables, from when they are made until one commit publishes them.
//!
//! Their files are written at once, and only the changes to the catalog wait. The session's statements see the latest
//! catalog with those changes on top. Nothing is locked: of two writers of the same rows, the later COMMIT fails.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use cubegate_base::error::{Result, about, bail, failure};
use parking_lot::Mutex;

use crate::catalog::{Catalog, CatalogLog, Change, Table, TableFile, still_there, writing};
use crate::ids::TableId;
use crate::warehouse::{Draft, Pin};

/// A test for the files that a statement means to replace, whoever has written them.
pub type Claim = Arc<dyn Fn(&TableFile) -> bool + Send + Sync>;

/// A session's open transaction. Dropping it rolls it back.
pub struct Transaction {
    pub is_read_only: bool,
    /// The writes so far, or `None` once the transaction has ended.
    pending: Mutex<Option<Pending>>,
}

#[derive(Default)]
struct Pending {
    tables: BTreeMap<TableId, TableWrites>,
    drafts: Vec<Draft>,
    /// The pins that keep the clean-up away from the drafts.
    pins: Vec<Pin>,
}

struct TableWrites {
    /// The table as the last write left it.
    table: Arc<Table>,
    /// The table as the session last saw it, with what others had committed by then.
    seen: Arc<Table>,
    /// The paths of the committed files that the transaction removes.
    removed: HashSet<String>,
    added: Vec<TableFile>,
    claims: Vec<Claim>,
}

impl TableWrites {
    /// Returns the changes that apply these writes to `catalog`. Fails if a commit since then conflicts with them.
    fn changes(&self, catalog: &Catalog) -> Result<Vec<Change>> {
        let (removed, kept): (Vec<_>, Vec<_>) = still_there(catalog, &self.table)?
            .files()
            .iter()
            .partition(|file| self.removed.contains(&file.written.path));
        let is_claimed = |file: &&TableFile| self.claims.iter().any(|claim| claim(file));
        if removed.len() < self.removed.len() || kept.iter().any(is_claimed) {
            bail!(Conflict, "another session has changed the same rows of {}", self.table.name);
        }
        let removed = removed.into_iter().map(|file| file.written.path.clone());
        Ok(writing(&self.table, removed.collect(), self.added.clone()))
    }

    fn add(&mut self, removed: Vec<String>, added: Vec<TableFile>) {
        let mut removed = HashSet::<_>::from_iter(removed);
        self.added.retain(|file| !removed.remove(&file.written.path));
        self.removed.extend(removed);
        self.added.extend(added);
    }
}

impl Pending {
    fn on_top_of(&mut self, committed: &Catalog) -> Result<Catalog> {
        let mut catalog = committed.clone();
        for writes in self.tables.values_mut().filter(|it| still_there(committed, &it.table).is_ok()) {
            // A mixture with the rival's rows could hold some twice. COMMIT reports the conflict.
            let as_seen = |_| vec![Change::PutTable(writes.seen.clone())];
            for change in writes.changes(committed).unwrap_or_else(as_seen) {
                catalog.apply(change)?;
            }
            writes.seen = catalog.table(&writes.table.name)?.clone();
        }
        Ok(catalog)
    }
}

impl Transaction {
    pub fn begin(is_read_only: bool) -> Arc<Self> {
        Arc::new(Self { is_read_only, pending: Mutex::new(Some(Pending::default())) })
    }

    pub fn has_written(&self) -> bool {
        self.pending.lock().as_ref().is_some_and(|pending| !pending.tables.is_empty())
    }

    /// Returns the catalog as the session sees it, which has the version number of the committed one.
    pub fn view(&self, committed: Arc<Catalog>) -> Result<Arc<Catalog>> {
        match self.pending.lock().as_mut().filter(|pending| !pending.tables.is_empty()) {
            Some(pending) => pending.on_top_of(&committed).map(Arc::new),
            None => Ok(committed),
        }
    }

    /// Holds back the changes that `decide` makes to `table`, which [`CatalogLog::commit`] would commit at once. `pin`
    /// is the statement's.
    pub fn write(
        &self,
        log: &CatalogLog,
        (table, claim): (&Table, Option<Claim>),
        (draft, pin): (Option<Draft>, Pin),
        decide: impl FnOnce(&Catalog) -> Result<Vec<Change>>,
    ) -> Result<()> {
        let mut pending = self.pending.lock();
        let pending = pending
            .as_mut()
            .ok_or_else(|| failure!(Conflict, "the transaction ended before the statement"))?;
        let mut catalog = pending.on_top_of(&*log.current()?)?;
        let changes = decide(&catalog)?;
        if changes.is_empty() && claim.is_none() {
            return Ok(());
        }
        changes.iter().try_for_each(|change| catalog.apply(change.clone()))?;
        let after = catalog.table(&table.name)?;
        let writes = pending.tables.entry(table.id()).or_insert_with(|| {
            let (removed, added, claims) = Default::default();
            TableWrites { table: after.clone(), seen: after.clone(), removed, added, claims }
        });
        for change in changes {
            let Change::WriteFiles { removed, added, .. } = change else {
                bail!(Internal, "a transaction holds only writes to tables")
            };
            writes.add(removed, added);
        }
        (writes.table, writes.seen) = (after.clone(), after.clone());
        writes.claims.extend(claim);
        pending.drafts.extend(draft);
        pending.pins.push(pin);
        Ok(())
    }

    /// Commits the writes. The transaction has ended afterwards, whatever the outcome.
    pub fn commit(&self, log: &CatalogLog) -> Result<()> {
        let pending = self.pending.lock().take().filter(|pending| !pending.tables.is_empty());
        let Some(Pending { tables, drafts, pins: _held }) = pending else { return Ok(()) };
        log.commit(drafts, |catalog| {
            let changes = tables.values().map(|writes| writes.changes(catalog)).collect::<Result<Vec<_>>>();
            Ok(changes
                .map_err(|error| about("the transaction is rolled back, and can be tried again", error))?
                .concat())
        })
    }

    pub fn roll_back(&self) {
        self.pending.lock().take();
    }
}
