//! Turns Apache Kylin's descriptions of a model and a cube into CREATE CUBE.

mod columns;
mod descriptions;

use std::collections::HashSet;

use cubegate_protocol::text::{in_backticks, quote_text};
use cubegate_protocol::{ErrorKind, Result, script};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use self::columns::{Column, Known, fact_alias};
use self::descriptions::{Cube, Function, Group, Measure, Model, Rest, each};

const DAY: u64 = 86_400_000;
/// The most cuboids that an engine accepts.
const MOST_CUBOIDS: f64 = 4096.0;

/// These fields say nothing of what a cube holds or how it is kept, so they are dropped without a note.
const BOOKKEEPING: [&str; 16] = [
    "uuid",
    "last_modified",
    "version",
    "signature",
    "is_draft",
    "name",
    "model_name",
    "project",
    "projectName",
    "metrics",
    "capacity",
    "partition_type",
    "partition_time_format",
    "partition_condition_builder",
    "engine_type",
    "storage_type",
];

#[derive(Serialize, ToSchema)]
pub struct Import {
    pub statement: String,
    /// What is left out or has changed.
    pub notes: Vec<String>,
}

struct Translation<'a> {
    model: &'a Model,
    cube: &'a Cube,
    known: Known,
    /// Each dimension's column, and its name in the cube.
    dimensions: Vec<(Column, String)>,
    names: HashSet<String>,
    notes: Vec<String>,
}

pub fn import(documents: Vec<Value>) -> Result<Import> {
    let (model, cube) = descriptions::read(documents)?;
    let known = Known::new(&model, &cube);
    let (dimensions, names, notes) = Default::default();
    let mut translation = Translation { model: &model, cube: &cube, known, dimensions, names, notes };
    let statement = translation.statement()?;
    if script::statements(&format!("{statement};")).iter().map(|it| it.is_terminated).ne([true]) {
        return Err(ErrorKind::Invalid.error("the model's filter_condition is not one condition"));
    }
    Ok(Import { statement, notes: translation.notes })
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    format!("({})", Vec::from_iter(items).join(", "))
}

fn whole_name(name: &str) -> String {
    Vec::from_iter(name.to_lowercase().splitn(2, '.').map(in_backticks)).join(".")
}

impl Translation<'_> {
    fn statement(&mut self) -> Result<String> {
        let (model, cube) = (self.model, self.cube);
        let database =
            model.fact_table.split_once('.').map(|(database, _)| format!("{}.", whole_name(database)));
        let mut lines = vec![format!(
            "CREATE CUBE {}{}",
            database.unwrap_or_default(),
            in_backticks(&cube.name.to_lowercase())
        )];
        lines.extend(self.joins()?);
        self.choose_dimensions();
        let dimensions = self.dimensions.iter().map(|(column, name)| match column.name == *name {
            true => column.sql(),
            false => format!("{} AS {}", column.sql(), in_backticks(name)),
        });
        lines.push(format!("DIMENSIONS {}", list(dimensions)));
        let measures = Vec::from_iter(each(&cube.measures).filter_map(|measure| self.measure(measure)));
        lines.extend((!measures.is_empty()).then(|| format!("MEASURES {}", list(measures))));
        let partitioning = self.partitioning();
        lines.extend(partitioning.clone());
        let listed = each(&cube.mandatory_dimension_set_list).map(|columns| self.names_of(columns));
        lines.push(format!(
            "CUBOIDS {}",
            list([Ok("BASE".to_owned())].into_iter().chain(listed).collect::<Result<Vec<_>>>()?)
        ));
        for group in each(&cube.aggregation_groups) {
            lines.extend(self.group(group)?);
        }
        lines.extend(self.options(partitioning.is_some()));
        self.note_rest("the model", &model.rest);
        self.note_rest("the cube", &cube.rest);
        Ok(lines.join("\n"))
    }

    fn note_rest(&mut self, place: &str, rest: &Rest) {
        let is_set =
            |value: &Value| !["null", "false", "0", "\"\"", "[]", "{}"].contains(&value.to_string().as_str());
        let left = rest.iter().filter(|(key, value)| !BOOKKEEPING.contains(&key.as_str()) && is_set(value));
        self.notes.extend(left.map(|(key, _)| format!("{key} of {place} is not carried over")));
    }

    fn joins(&mut self) -> Result<Vec<String>> {
        let model = self.model;
        let mut lines =
            vec![format!("FROM {} AS {}", whole_name(&model.fact_table), in_backticks(&fact_alias(model)))];
        for lookup in each(&model.lookups) {
            let (join, alias) = (&lookup.join, lookup.alias());
            let unfit = |reason: &str| Err(ErrorKind::Invalid.error(format!("the join of {alias} {reason}")));
            let kind = match join.r#type.to_lowercase().as_str() {
                _ if join.primary_key.is_empty() || join.primary_key.len() != join.foreign_key.len() => {
                    return unfit("needs a foreign_key for each primary_key");
                }
                "inner" => "JOIN",
                "left" => "LEFT JOIN",
                other => return unfit(&format!("is '{other}', not inner or left")),
            };
            let keys = lookup
                .keys(model)
                .into_iter()
                .map(|(foreign, own)| format!("{} = {}", foreign.sql(), own.sql()));
            let (table, keys) = (whole_name(&lookup.table), Vec::from_iter(keys).join(" AND "));
            lines.push(format!("  {kind} {table} AS {} ON {keys}", in_backticks(&alias)));
            self.note_rest(&format!("the join of {alias}"), &join.rest);
        }
        if let Some(filter) =
            model.filter_condition.as_deref().map(str::trim).filter(|filter| !filter.is_empty())
        {
            lines.push(format!("WHERE {filter}"));
            let change = "queries must now have the filter_condition too; one without it counts all rows, from the source";
            self.notes.push(change.to_owned());
            if filter.contains('"') {
                self.notes.push(
                    r#"in the filter_condition, "x" now names a column; write 'x' for a string"#.to_owned(),
                );
            }
        }
        Ok(lines)
    }

    fn unused_name(&mut self, wanted: String) -> String {
        let mut spellings =
            [wanted.clone()].into_iter().chain((2..).map(|number| format!("{wanted}_{number}")));
        spellings.find(|name| self.names.insert(name.clone())).unwrap_or_default()
    }

    /// The row key has what Kylin stores, in its order. A derived dimension needs only its lookup's foreign key.
    fn choose_dimensions(&mut self) {
        let (model, cube) = (self.model, self.cube);
        let row_key = Vec::from_iter(cube.rowkey.iter().flat_map(|key| &key.rowkey_columns));
        let mut columns = Vec::from_iter(row_key.iter().map(|it| self.known.find(&it.column)));
        let keys = Vec::from_iter(each(&model.lookups).flat_map(|lookup| lookup.keys(model)));
        for dimension in each(&cube.dimensions) {
            let column = Column::of(&dimension.table, dimension.column.as_deref().unwrap_or_default());
            if each(&dimension.derived).next().is_some() {
                columns.extend(
                    keys.iter()
                        .filter(|(_, own)| own.table == column.table)
                        .map(|(foreign, _)| foreign.clone()),
                );
            } else if !keys.iter().any(|(foreign, own)| *own == column && columns.contains(foreign)) {
                columns.push(column);
            }
        }
        for column in &columns {
            if self.dimensions.iter().all(|(taken, _)| taken != column) {
                let is_shared = columns.iter().any(|other| other.name == column.name && other != column);
                let table = column.table.as_ref().filter(|_| is_shared).map(|table| format!("{table}_"));
                let name = self.unused_name(table.unwrap_or_default() + &column.name);
                self.dimensions.push((column.clone(), name));
            }
        }
        if row_key
            .iter()
            .any(|it| it.is_shard_by == Some(true) || it.encoding.as_ref().is_some_and(|it| it != "dict"))
        {
            self.notes.push(
                "the row key's encodings and shards are not carried over; values are stored whole".to_owned(),
            );
        }
    }

    /// Returns the name of the dimension on a column. A lookup's key can stand for the foreign key.
    fn name_of(&self, text: &str) -> Option<String> {
        let named = self.known.find(text);
        let keys = each(&self.model.lookups).flat_map(|lookup| lookup.keys(self.model));
        let mut meant = [named.clone()]
            .into_iter()
            .chain(keys.filter(|(_, own)| *own == named).map(|(foreign, _)| foreign));
        meant
            .find_map(|column| self.dimensions.iter().find(|(own, _)| *own == column))
            .map(|(_, name)| in_backticks(name))
    }

    fn names_of(&self, columns: &[String]) -> Result<String> {
        let unknown =
            |text| ErrorKind::Invalid.error(format!("a group or a cuboid has {text}, which is no dimension"));
        let names = columns.iter().map(|text| self.name_of(text).ok_or_else(|| unknown(text)));
        names.collect::<Result<Vec<_>>>().map(list)
    }

    fn group(&mut self, group: &Group) -> Result<Option<String>> {
        let Group { includes, select_rule: rules } = group;
        if group.cuboid_count() > MOST_CUBOIDS {
            let names = includes.join(", ");
            self.notes.push(format!(
                "the group of {names} is left out: without a cap it has over {MOST_CUBOIDS} cuboids"
            ));
            return Ok(None);
        }
        let mut text = format!("AGGREGATION GROUP (INCLUDE {}", self.names_of(includes)?);
        let kinds = [
            ("MANDATORY", rules.mandatory_dims.as_slice()),
            ("HIERARCHY", rules.hierarchy_dims.as_deref().unwrap_or_default()),
            ("JOINT", rules.joint_dims.as_deref().unwrap_or_default()),
        ];
        for (rule, lists) in kinds {
            for columns in lists.iter().filter(|columns| !columns.is_empty()) {
                text += &format!("\n  {rule} {}", self.names_of(columns)?);
            }
        }
        self.note_rest("an aggregation group", &rules.rest);
        Ok(Some(text + ")"))
    }

    /// Returns the SQL for a measure, or `None` if the measure is left out.
    fn measure(&mut self, Measure { name, function }: &Measure) -> Option<String> {
        let Function { expression, parameter, returntype } = function;
        let arguments = std::iter::successors(Some(parameter), |it| it.next_parameter.as_deref()).map(|it| {
            match it.r#type.as_str() {
                "column" => Some(self.known.find(&it.value).sql()),
                _ => it.value.parse::<i64>().ok().map(|number| number.to_string()),
            }
        });
        let arguments = arguments.collect::<Option<Vec<_>>>().unwrap_or_default();
        let (kind, result) = (expression.to_uppercase(), returntype.as_deref().unwrap_or_default());
        let host = self.name_of(&parameter.value);
        let mut note = |text: &str| self.notes.push(format!("measure {name} {text}"));
        let sql = match (kind.as_str(), arguments.as_slice(), host) {
            ("COUNT", ..) if parameter.r#type != "column" => return None,
            ("SUM" | "MIN" | "MAX" | "COUNT", [value], _) => format!("{kind}({value})"),
            ("COUNT_DISTINCT", [_, ..], _) => {
                if result != "bitmap" {
                    note(
                        "was an estimate and is now exact, so that it answers COUNT(DISTINCT …); it may take more space",
                    );
                }
                format!("COUNT(DISTINCT {})", arguments.join(", "))
            }
            ("PERCENTILE" | "PERCENTILE_APPROX", [value, ..], _) => {
                format!("PERCENTILE_APPROX({value}, 0.5)")
            }
            ("CORR", [one, other], _) => format!("CORR({one}, {other})"),
            ("EXTENDED_COLUMN", [_, attribute], Some(host)) => {
                format!("EXTENDED_COLUMN({host}, {attribute})")
            }
            ("TOP_N", [value, key], _) => {
                let rows = result.split(['(', ',', ')']).nth(1).and_then(|rows| rows.trim().parse().ok());
                format!("TOP_N(SUM({value}), {key}, {})", rows.unwrap_or(100_u32))
            }
            ("TOP_N", [value, ..], _) => {
                note("keeps only its sum, since TOP_N ranks by one key");
                format!("SUM({value})")
            }
            ("RAW", ..) => {
                note("is left out; a TABLE INDEX serves queries that do not aggregate");
                return None;
            }
            _ => {
                note(&format!("is left out, since there is no such {kind}; its queries read the source"));
                return None;
            }
        };
        Some(format!("{sql} AS {}", in_backticks(&self.unused_name(name.to_lowercase()))))
    }

    fn partitioning(&mut self) -> Option<String> {
        let partition = self.model.partition_desc.as_ref()?;
        let column = partition.partition_date_column.as_ref().filter(|column| !column.is_empty())?;
        let (column, format) =
            (Column::of(&fact_alias(self.model), column), partition.partition_date_format.as_deref());
        if column.table != Some(fact_alias(self.model)) {
            self.notes.push(format!(
                "the partitioning is left out, since {} is not in the fact table",
                column.name
            ));
            return None;
        }
        let format = format.filter(|format| !format.is_empty()).unwrap_or("yyyy-MM-dd");
        let clause = format!(" FORMAT {}", quote_text(format));
        self.note_rest("the partitioning", &partition.rest);
        // Kylin gives a format whatever the column's type.
        let is_date = format.starts_with("yyyy-MM-dd");
        if is_date {
            self.notes.push(format!(
                "{} is taken to be a date or a timestamp; if it is text, add{clause}",
                column.name
            ));
        }
        Some(format!("PARTITION BY {}{} EVERY MONTH", column.sql(), if is_date { "" } else { &clause }))
    }

    fn options(&mut self, is_partitioned: bool) -> Option<String> {
        let (cube, mut options) = (self.cube, Vec::new());
        if let Some(longest) = each(&cube.auto_merge_time_ranges).max().filter(|_| is_partitioned) {
            let merges = *longest > 31 * DAY;
            options.extend(merges.then(|| "merge = 'YEAR'".to_owned()));
            let span = if merges { "months, merged into years" } else { "months" };
            self.notes.push(format!("in place of auto_merge_time_ranges, segments are {span}"));
        }
        if let Some(retention) = cube.retention_range.filter(|length| *length > 0 && is_partitioned) {
            options.push(format!("retention = '{} DAY'", retention.div_ceil(DAY).min(u16::MAX.into())));
            self.notes.push(
                "rows beyond retention_range still count in answers, and are read from the source".to_owned(),
            );
        }
        (!options.is_empty()).then(|| format!("OPTIONS {}", list(options)))
    }
}
