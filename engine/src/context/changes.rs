//! A statement changes the warehouse by writing drafts, and then making one commit.

use chrono::Utc;
use cubegate_base::error::{Result, bail};
use cubegate_storage::catalog::{Catalog, Change, Object, Origin, Table};
use cubegate_storage::ids::ObjectId;
use cubegate_storage::transaction::Claim;
use cubegate_storage::warehouse::{Area, Draft};

use super::StatementContext;

impl StatementContext {
    /// Notes that the statement was allowed because of this object. Its commits then fail if the name has come to mean
    /// another object.
    pub fn rely_on<'a>(&self, object: &'a Object) -> &'a Object {
        self.view.notes.note_use(object);
        if !self.view.who.is_administrator {
            self.relied_on.lock().push((object.clone(), self.view.catalog.id_of(object)));
        }
        object
    }

    pub fn commit(
        &self,
        drafts: impl IntoIterator<Item = Draft>,
        mut decide: impl FnMut(&Catalog) -> Result<Vec<Change>>,
    ) -> Result<()> {
        self.engine
            .log
            .commit(drafts, |catalog| self.require_same_objects(catalog).and_then(|()| decide(catalog)))
    }

    /// Commits a change to the rows of one table, or leaves it waiting in the session's transaction if there is one.
    pub fn write(
        &self,
        table: &Table,
        claim: Option<Claim>,
        draft: Option<Draft>,
        mut decide: impl FnMut(&Catalog) -> Result<Vec<Change>>,
    ) -> Result<()> {
        let Some(transaction) = &self.state.transaction else { return self.commit(draft, decide) };
        let pin = self.engine.pins.hold(self.view.catalog.version);
        transaction.write(&self.engine.log, (table, claim), (draft, pin), |catalog| {
            self.require_same_objects(catalog).and_then(|()| decide(catalog))
        })
    }

    fn require_same_objects(&self, catalog: &Catalog) -> Result<()> {
        if let Some((object, _)) =
            self.relied_on.lock().iter().find(|(object, id)| catalog.id_of(object) != *id)
        {
            bail!(Conflict, "{object} was dropped, renamed or replaced meanwhile; try again");
        }
        Ok(())
    }

    pub fn draft(&self, area: Area) -> Result<Draft> {
        self.engine.warehouse.draft(area, self.view.catalog.version)
    }

    /// Returns the origin for an object that this statement creates.
    pub fn origin(&self) -> Origin {
        Origin { id: ObjectId::random(), owner: self.session.user.to_string(), created: Utc::now() }
    }
}
