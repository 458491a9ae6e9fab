//! Parses the statements about cubes and jobs. A definition's parts are kept as the text that the user wrote.

use std::ops::ControlFlow;

use cubegate_base::dialect::{SqlSetting, quote_name};
use cubegate_base::error::{Result, bail, failure};
use cubegate_base::rows::{TIMESTAMP, time_in};
use cubegate_storage::catalog::{AggregationGroup, JobKind, Name, Partitioning, Task, UNITS};
use cubegate_storage::ids::JobId;
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Spanned, TableFactor, Visit, Visitor};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::elements::option;
use crate::command::{CreateCube, CubeChange, CuboidChoice, NamedSql, Steering, Write};
use crate::reader::Reader;

pub fn create_cube(reader: &mut Reader) -> Result<CreateCube> {
    let if_not_exists = reader.takes("IF NOT EXISTS");
    let name = reader.name()?;
    reader.expect("FROM")?;
    // The FROM clause is not left to sqlparser, which would read `t DIMENSIONS (a, b)` as an alias with column names.
    let from = reader.text_until(|reader| {
        (reader.sees("DIMENSIONS") || reader.sees("MEASURES"))
            && reader.parser.peek_nth_token_ref(1).token == Token::LParen
    })?;
    reader.expect("DIMENSIONS")?;
    let dimensions = reader.list(dimension)?;
    let measures = if reader.takes("MEASURES") { reader.list(measure)? } else { Vec::new() };
    let partitioning = reader.takes("PARTITION BY").then(|| partitioning(reader)).transpose()?;
    let cuboids = reader.takes("CUBOIDS").then(|| reader.list(cuboid)).transpose()?;
    let mut groups = Vec::new();
    while reader.takes("AGGREGATION GROUP") {
        groups.push(group(reader)?);
    }
    let mut table_indexes = Vec::new();
    while reader.takes("TABLE INDEX") {
        table_indexes.push(reader.list(dimension)?);
    }
    let options = if reader.takes("OPTIONS") { reader.list(option)? } else { Vec::new() };
    Ok(CreateCube {
        name,
        if_not_exists,
        from,
        dimensions,
        measures,
        partitioning,
        cuboids,
        groups,
        table_indexes,
        options,
    })
}

/// Parses a statement about a cube or a job. Returns `None` if another kind of statement comes next.
pub fn cube_statement(reader: &mut Reader) -> Result<Option<Write>> {
    let kinds =
        [("BUILD CUBE", JobKind::Build), ("REFRESH CUBE", JobKind::Refresh), ("MERGE CUBE", JobKind::Merge)];
    let steerings =
        [("PAUSE JOB", Steering::Pause), ("RESUME JOB", Steering::Resume), ("CANCEL JOB", Steering::Cancel)];
    Ok(Some(if let Some((_, kind)) = kinds.into_iter().find(|(words, _)| reader.takes(words)) {
        start_job(reader, kind)?
    } else if let Some((_, steering)) = steerings.into_iter().find(|(words, _)| reader.takes(words)) {
        let id = reader.text()?;
        Write::SteerJob(
            id.parse()
                .map(JobId)
                .map_err(|_| failure!(Invalid, "'{id}' is not the id of a job; see SHOW JOBS"))?,
            steering,
        )
    } else if reader.takes("ALTER CUBE") {
        Write::AlterCube(reader.name()?, cube_change(reader)?)
    } else if reader.takes("OPTIMIZE CUBE") {
        Write::OptimizeCube { cube: reader.name()?, waits: !reader.takes("ASYNC") }
    } else if reader.takes("PURGE CUBE") {
        Write::PurgeCube(reader.name()?)
    } else if reader.takes("EXPORT CUBE") {
        Write::ExportCube(reader.name()?, reader.expect("TO").and_then(|()| reader.text())?)
    } else if reader.takes("IMPORT CUBE") {
        Write::ImportCube(reader.expect("FROM").and_then(|()| reader.text())?)
    } else {
        return Ok(None);
    }))
}

fn start_job(reader: &mut Reader, kind: JobKind) -> Result<Write> {
    let cube = reader.name()?;
    let mut task = Task::whole(kind);
    let mut waits = true;
    let moment = |reader: &mut Reader| {
        let _ = reader.takes("DATE") || reader.takes("TIMESTAMP");
        let text = reader.text()?;
        let value = ScalarValue::from(text.as_str()).cast_to(&TIMESTAMP).ok();
        value
            .as_ref()
            .and_then(time_in)
            .ok_or_else(|| failure!(Invalid, "'{text}' is no date or time, such as '2024-01-31'"))
    };
    if reader.takes("FROM") {
        task.range = Some(moment(reader)?..reader.expect("TO").and_then(|()| moment(reader))?);
    }
    waits &= !reader.takes("ASYNC");
    if reader.takes("PRIORITY") {
        let (_, number) = reader.with_text(|reader| Ok(reader.parser.parse_number()?))?;
        task.priority =
            number.parse().map_err(|_| failure!(Invalid, "a PRIORITY is a whole number, not {number}"))?;
    }
    waits &= !reader.takes("ASYNC");
    Ok(Write::StartJob { cube, task, waits })
}

fn cube_change(reader: &mut Reader) -> Result<CubeChange> {
    // A dimension or a measure that was given no name goes by its text.
    let name = |reader: &mut Reader| match item(reader)? {
        (Expr::Identifier(name), _, None) => Ok(name.value.to_lowercase()),
        (_, sql, None) => Ok(sql),
        _ => reader.expected("a name alone"),
    };
    Ok(if reader.takes("ADD DIMENSION") {
        CubeChange::AddDimension(dimension(reader)?)
    } else if reader.takes("ADD MEASURE") {
        CubeChange::AddMeasure(measure(reader)?)
    } else if reader.takes("ADD CUBOID") {
        CubeChange::AddCuboid(cuboid(reader)?)
    } else if reader.takes("DROP DIMENSION") {
        CubeChange::DropDimension(name(reader)?)
    } else if reader.takes("DROP MEASURE") {
        CubeChange::DropMeasure(name(reader)?)
    } else if reader.takes("DROP CUBOID") {
        CubeChange::DropCuboid(cuboid(reader)?)
    } else if reader.takes("ADD TABLE INDEX") {
        CubeChange::AddTableIndex(reader.list(dimension)?)
    } else if reader.takes("DROP TABLE INDEX") {
        CubeChange::DropTableIndex(names(reader)?)
    } else if reader.takes("SET OPTIONS") {
        CubeChange::SetOptions(reader.list(option)?)
    } else if reader.takes("ENABLE") {
        CubeChange::Enable(true)
    } else if reader.takes("DISABLE") {
        CubeChange::Enable(false)
    } else {
        return reader.expected(
            "ADD or DROP with DIMENSION, MEASURE, CUBOID or TABLE INDEX, SET OPTIONS, ENABLE or DISABLE",
        );
    })
}

/// Returns a cube's FROM clause with a table's new name in place of its old one. The old name stays as the alias of a
/// table that had none.
pub fn with_renamed_table(from: &str, setting: &SqlSetting, (old, new): (&Name, &Name)) -> Result<String> {
    struct Tables(Vec<(ObjectName, bool)>);
    impl Visitor for Tables {
        type Break = ();

        fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<()> {
            if let TableFactor::Table { name, alias, .. } = table {
                self.0.push((name.clone(), alias.is_some()));
            }
            ControlFlow::Continue(())
        }
    }
    let mut reader = Reader::new(from, setting, None)?;
    let mut tables = Tables(Vec::new());
    let mut renamed = from.to_owned();
    let _ = reader.parser.parse_comma_separated(Parser::parse_table_and_joins)?.visit(&mut tables);
    for (name, has_alias) in tables.0.into_iter().rev() {
        let place = reader.offset(name.span().start)..reader.offset(name.span().end);
        if Reader::new(&from[place.clone()], setting, None)?.name()? == *old {
            let alias = if has_alias { String::new() } else { format!(" AS {}", quote_name(&old.name)) };
            renamed.replace_range(place, &(new.sql() + &alias));
        }
    }
    Ok(renamed)
}

/// Returns the text of each argument, if the measure is a call of `name`. Such a call is a form of measure, not a
/// function that queries can use.
pub fn arguments_of_form(name: &str, measure: &str, setting: &SqlSetting) -> Result<Option<Vec<String>>> {
    let mut reader = Reader::new(measure, setting, None)?;
    if !reader.takes(name) {
        return Ok(None);
    }
    let arguments =
        reader.list(|reader| Ok(reader.with_text(|reader| Ok(reader.parser.parse_expr()?))?.1))?;
    reader.finish().map(|()| Some(arguments))
}

fn partitioning(reader: &mut Reader) -> Result<Partitioning> {
    let (_, column) = reader.with_text(Reader::name)?;
    let format = reader.text_after("FORMAT")?;
    let every = match reader.takes("EVERY") {
        true => UNITS.into_iter().find(|unit| reader.takes(unit)),
        false => Some("MONTH"),
    };
    every.map_or_else(
        || reader.expected("HOUR, DAY, MONTH or YEAR"),
        |every| Ok(Partitioning { column, format, every: every.to_owned() }),
    )
}

fn group(reader: &mut Reader) -> Result<AggregationGroup<String>> {
    reader.parser.expect_token(&Token::LParen)?;
    reader.expect("INCLUDE")?;
    let (mandatory, hierarchies, joints) = Default::default();
    let mut group = AggregationGroup { include: names(reader)?, mandatory, hierarchies, joints };
    while !reader.parser.consume_token(&Token::RParen) {
        if reader.takes("MANDATORY") {
            group.mandatory.extend(names(reader)?);
        } else if reader.takes("HIERARCHY") {
            group.hierarchies.push(names(reader)?);
        } else if reader.takes("JOINT") {
            group.joints.push(names(reader)?);
        } else {
            return reader.expected("MANDATORY, HIERARCHY, JOINT or ')'");
        }
    }
    Ok(group)
}

/// Parses a list of dimensions' names and drops their qualifiers: `d.d_year` is the dimension `d_year`.
fn names(reader: &mut Reader) -> Result<Vec<String>> {
    reader.list(|reader| Ok(reader.name()?.name))
}

fn item(reader: &mut Reader) -> Result<(Expr, String, Option<String>)> {
    let (expression, sql) = reader.with_text(|reader| Ok(reader.parser.parse_expr()?))?;
    Ok((expression, sql, reader.takes("AS").then(|| reader.identifier()).transpose()?))
}

fn dimension(reader: &mut Reader) -> Result<NamedSql> {
    let (expression, sql, alias) = item(reader)?;
    let column = match &expression {
        Expr::Identifier(column) => Some(column),
        Expr::CompoundIdentifier(parts) => parts.last(),
        _ => None,
    };
    match alias.or(column.map(|column| column.value.to_lowercase())) {
        Some(name) => Ok(NamedSql { name, sql }),
        None => bail!(Invalid, "{sql} is an expression, so it needs a name: add AS name"),
    }
}

fn measure(reader: &mut Reader) -> Result<NamedSql> {
    let (_, sql, alias) = item(reader)?;
    Ok(NamedSql { name: alias.unwrap_or_else(|| sql.to_lowercase()), sql })
}

fn cuboid(reader: &mut Reader) -> Result<CuboidChoice> {
    if reader.takes("BASE") {
        Ok(CuboidChoice::Base)
    } else if reader.sees_token(&Token::LParen) {
        names(reader).map(CuboidChoice::Dimensions)
    } else {
        reader.expected("BASE or dimensions in parentheses")
    }
}
