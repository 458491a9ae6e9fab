//! Resolves a name in an expression to a column or an alias, of its own query or of an enclosing one.

use cubegate_base::error::{Result, bail, suggestion};
use cubegate_base::expressions::{has_part, has_subquery};
use cubegate_optimizer::unnest::as_outer;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{self, Ident, NamedWindowDefinition};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::{Binder, Named, Relation, lower, refuse};

/// The most parts of expressions that are copied for aliases. Each alias that uses the one before it twice would double
/// the statement.
const MOST_COPIED: usize = 200_000;

/// When a name stands for an item of the select list.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Aliases {
    #[default]
    Never,
    /// The alias counts only if not even an enclosing query has such a column.
    Last,
    AfterColumns,
    First,
    /// The alias counts unless the column of that name is a key of GROUP BY.
    AfterKeys,
}

#[derive(Clone, Copy, Default)]
pub struct Clause {
    pub name: &'static str,
    pub aliases: Aliases,
    pub takes_aggregates: bool,
    pub takes_windows: bool,
    pub takes_generators: bool,
}

impl Clause {
    /// Returns a clause that is evaluated for each row of FROM.
    pub fn of_rows(name: &'static str) -> Self {
        Self { name, ..Self::default() }
    }

    /// Returns a clause that is evaluated after grouping and windows.
    pub fn of_results(name: &'static str, aliases: Aliases) -> Self {
        Self { name, aliases, takes_aggregates: true, takes_windows: true, takes_generators: false }
    }
}

/// Values that an operator of their own computes, each with the column that stands for it.
#[derive(Default)]
pub struct Computed(pub Vec<(Expr, Column)>);

impl Computed {
    pub fn column_of(&self, value: &Expr) -> Option<&Column> {
        self.0.iter().find(|(known, _)| known == value).map(|(_, column)| column)
    }

    pub fn has(&self, column: &Column) -> bool {
        self.0.iter().any(|(_, known)| known == column)
    }

    pub fn is_read_by(&self, expression: &Expr) -> bool {
        !self.0.is_empty() && has_part(expression, |part| part.try_as_col().is_some_and(|it| self.has(it)))
    }
}

/// One SELECT while it is bound.
#[derive(Default)]
pub struct Level {
    pub columns: Vec<Named>,
    pub aliases: Vec<(String, Expr)>,
    pub clause: Clause,
    pub keys: Computed,
    /// Whether GROUP BY has grouping sets. It is known before the keys are.
    pub has_sets: bool,
    pub aggregates: Computed,
    pub windows: Computed,
    pub generators: Computed,
    /// The calls of GROUPING, each with its arguments.
    pub groupings: Vec<(Vec<Expr>, Column, Location)>,
    pub named_windows: Vec<NamedWindowDefinition>,
    /// A subquery that is written twice is bound once, so that GROUP BY and DISTINCT know it again.
    pub subqueries: Vec<(ast::Query, Relation)>,
    /// Where columns are read outside of aggregates.
    pub uses: Vec<(Column, Location)>,
}

impl Named {
    /// Whether the qualifier `table` fits the column. It is empty, or a name with or without its database.
    pub fn is_in(&self, table: &[String]) -> bool {
        match (table, &self.table) {
            ([], _) => !self.is_hidden,
            ([name], Some(own)) => own.table() == name,
            ([database, name], Some(own)) => own.table() == name && own.schema() == Some(database),
            _ => false,
        }
    }
}

impl Binder<'_> {
    pub(super) fn level(&mut self) -> &mut Level {
        self.levels.last_mut().expect("an expression is bound within a level")
    }

    /// Binds something that sees these columns, and those of the enclosing queries.
    pub(super) fn seeing<T>(
        &mut self,
        columns: Vec<Named>,
        clause: Clause,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let depth = self.levels.len();
        self.levels.push(Level { columns, clause, ..Level::default() });
        let bound = bind(self);
        self.levels.truncate(depth);
        bound
    }

    pub(super) fn in_clause<T>(
        &mut self,
        clause: Clause,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let before = std::mem::replace(&mut self.level().clause, clause);
        let bound = bind(self);
        self.level().clause = before;
        bound
    }

    /// Returns the value of a name, and how many of its parts that took. The other parts are fields of the value.
    pub(super) fn resolve(&mut self, written: &[Ident]) -> Result<(Expr, usize)> {
        let parts = Vec::from_iter(written.iter().map(lower));
        let place = written[0].span.start;
        let innermost = self.levels.len() - 1;
        for depth in (0..=innermost).rev() {
            let column = self.column_at(depth, &parts, place);
            let level = &self.levels[depth];
            let takes_alias = depth == innermost
                && match (level.clause.aliases, &column) {
                    (Aliases::Never | Aliases::Last, _) | (_, Ok(Some((_, 2..)))) => false,
                    (Aliases::First, _) | (_, Ok(None) | Err(_)) => true,
                    (Aliases::AfterKeys, Ok(Some((named, _)))) => !level.keys.has(&named.column),
                    (Aliases::AfterColumns, _) => false,
                };
            if takes_alias && let Some(value) = self.alias_at(depth, &parts[0], place)? {
                return Ok((value, 1));
            } else if let Some((named, taken)) = column? {
                let value = self.value_of(&named);
                let level = &mut self.levels[depth];
                if level.clause.takes_aggregates {
                    level.uses.push((named.column, place));
                }
                return Ok((self.seen_from_inside(depth, value), taken));
            }
        }
        for depth in (0..=innermost).rev() {
            if self.levels[depth].clause.aliases != Aliases::Never
                && let Some(value) = self.alias_at(depth, &parts[0], place)?
            {
                if depth == innermost {
                    return Ok((value, 1));
                } else if !has_subquery(&value) && !value.is_volatile() {
                    let level = &self.levels[depth];
                    let value = if level.clause.takes_aggregates { level.over_keys(value) } else { value };
                    return Ok((self.seen_from_inside(depth, value), 1));
                }
            }
        }
        // The columns of files lose the spaces around their names.
        if written.iter().any(|part| part.value.trim() != part.value) {
            let trimmed =
                written.iter().map(|part| Ident { value: part.value.trim().to_owned(), ..part.clone() });
            return self.resolve(&Vec::from_iter(trimmed));
        }
        let known = self.levels.iter().flat_map(|level| &level.columns).map(|it| it.name.as_str());
        let name = parts.last().expect("a name has parts");
        let hint = suggestion(name, known.filter(|it| it != name));
        refuse!(self, place, ColumnNotFound, "column '{}' not found{hint}", parts.join("."))
    }

    pub(super) fn seen_from_inside(&mut self, depth: usize, value: Expr) -> Expr {
        if depth + 1 == self.levels.len() {
            return value;
        }
        self.outer_references += 1;
        as_outer(value, &self.fields)
    }

    fn column_at(&self, depth: usize, parts: &[String], place: Location) -> Result<Option<(Named, usize)>> {
        for taken in (1..=parts.len().min(3)).rev() {
            let (table, name) = (&parts[..taken - 1], &parts[taken - 1]);
            let has_fields = |it: &Named| matches!(it.data_type, DataType::Struct(_) | DataType::Map(..));
            let mut found = self.levels[depth]
                .columns
                .iter()
                .filter(|it| it.name == *name && it.is_in(table) && (taken == parts.len() || has_fields(it)));
            match (found.next(), found.next()) {
                (Some(only), None) => return Ok(Some((only.clone(), taken))),
                (Some(one), Some(other)) if one.table == other.table => {
                    refuse!(
                        self,
                        place,
                        AmbiguousColumn,
                        "column '{name}' is ambiguous; its table has two of that name"
                    )
                }
                (Some(_), _) => {
                    refuse!(self, place, AmbiguousColumn, "column '{name}' is ambiguous; name its table")
                }
                (None, _) => {}
            }
        }
        Ok(None)
    }

    fn alias_at(&mut self, depth: usize, name: &str, place: Location) -> Result<Option<Expr>> {
        let level = &self.levels[depth];
        let mut found = level.aliases.iter().filter(|(alias, _)| alias == name).map(|(_, value)| value);
        let Some(value) = found.next() else { return Ok(None) };
        if found.any(|other| other != value) {
            refuse!(
                self,
                place,
                AmbiguousColumn,
                "'{name}' is ambiguous; the select list has two of that name"
            );
        }
        let value = value.clone();
        self.require_allowed(depth, &value, place)?;
        value.apply(|_| {
            self.copied += 1;
            Ok(TreeNodeRecursion::Continue)
        })?;
        if self.copied > MOST_COPIED {
            bail!(Exhausted, "the statement nests too many aliases that repeat others");
        }
        Ok(Some(value))
    }

    /// Fails if the current clause may not hold an item of the select list that it names.
    pub(super) fn require_allowed(&self, depth: usize, value: &Expr, place: Location) -> Result<()> {
        let level = &self.levels[depth];
        let Clause { name, takes_aggregates, takes_windows, .. } = level.clause;
        let is_grouping =
            |part: &Expr| level.groupings.iter().any(|(_, it, _)| part.try_as_col() == Some(it));
        if !takes_aggregates && (level.aggregates.is_read_by(value) || has_part(value, is_grouping)) {
            refuse!(self, place, Invalid, "{name} cannot hold an aggregate");
        } else if !takes_windows && level.windows.is_read_by(value) {
            refuse!(self, place, Invalid, "{name} cannot hold a window function");
        } else if !takes_windows && level.generators.is_read_by(value) {
            refuse!(self, place, Invalid, "{name} cannot hold explode; use LATERAL VIEW");
        }
        Ok(())
    }

    /// Returns the column that stands for the value, which the operator of `list` is to compute.
    pub(super) fn compute(
        &mut self,
        depth: usize,
        list: fn(&mut Level) -> &mut Computed,
        hint: &str,
        value: Expr,
    ) -> Result<Expr> {
        let column = match list(&mut self.levels[depth]).column_of(&value).cloned() {
            Some(known) => known,
            None => {
                let column = self.column_for(hint, &value)?;
                list(&mut self.levels[depth]).0.push((value, column.clone()));
                column
            }
        };
        Ok(self.seen_from_inside(depth, column.into()))
    }
}

/// An item of the select list.
pub struct Output {
    pub name: String,
    pub value: Expr,
}
