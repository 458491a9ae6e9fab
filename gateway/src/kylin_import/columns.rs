//! Resolves Kylin's column references, which name a column with its database and table, with an alias, or bare.

use cubegate_protocol::text::in_backticks;

use super::descriptions::{Cube, Lookup, Model, each};

/// A column reference, in lower case. If it has no table, the engine is left to resolve it.
#[derive(Clone, PartialEq)]
pub struct Column {
    pub table: Option<String>,
    pub name: String,
}

fn last_part(name: &str) -> String {
    name.rsplit('.').next().unwrap_or(name).to_lowercase()
}

pub fn fact_alias(model: &Model) -> String {
    last_part(&model.fact_table)
}

impl Lookup {
    pub fn alias(&self) -> String {
        last_part(self.alias.as_ref().unwrap_or(&self.table))
    }

    /// Pairs each foreign key with the lookup's own key.
    pub fn keys(&self, model: &Model) -> Vec<(Column, Column)> {
        let pairs = self.join.foreign_key.iter().zip(&self.join.primary_key);
        pairs
            .map(|(foreign, own)| (Column::of(&fact_alias(model), foreign), Column::of(&self.alias(), own)))
            .collect()
    }
}

impl Column {
    fn written(text: &str) -> Self {
        Self { table: text.rsplit_once('.').map(|(table, _)| last_part(table)), name: last_part(text) }
    }

    /// Reads `text` as a column of `table`, unless it names another table.
    pub fn of(table: &str, text: &str) -> Self {
        let written = Self::written(text);
        Self { table: written.table.or(Some(last_part(table))), ..written }
    }

    pub fn sql(&self) -> String {
        Vec::from_iter(self.table.iter().chain([&self.name]).map(|part| in_backticks(part))).join(".")
    }
}

/// The columns whose tables the descriptions tell.
pub struct Known(Vec<Column>);

impl Known {
    pub fn new(model: &Model, cube: &Cube) -> Self {
        let dimensions =
            each(&cube.dimensions).filter_map(|it| Some(Column::of(&it.table, it.column.as_ref()?)));
        let keys = each(&model.lookups).flat_map(|lookup| lookup.keys(model)).map(|(foreign, _)| foreign);
        let others =
            each(&model.dimensions).flat_map(|it| each(&it.columns).map(|name| Column::of(&it.table, name)));
        let (mut all, fact) = (Vec::from_iter(dimensions.chain(keys).chain(others)), Some(fact_alias(model)));
        all.sort_by_key(|column| column.table != fact);
        Self(all)
    }

    pub fn find(&self, text: &str) -> Column {
        let written = Column::written(text);
        self.0
            .iter()
            .find(|known| written.table.is_none() && known.name == written.name)
            .cloned()
            .unwrap_or(written)
    }
}
