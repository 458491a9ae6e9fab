//! Counts the rows that new fact files have in each slot.

use std::collections::HashSet;

use datafusion::arrow::datatypes::DataType;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, cast, ident, lit};
use datafusion::scalar::ScalarValue;

use super::Written;
use crate::catalog::Built;
use crate::compute::Lane;
use crate::context::Context;
use crate::cube::partition::slot_in;
use crate::cube::{Model, Standing, Survey, Tally};
use crate::error::{Result, about};
use crate::execute::all_rows;
use crate::function::Extreme;
use crate::job::Steps;
use crate::source::CLOCK_TICK;
use crate::warehouse::{Area, create_in_place};

pub async fn survey(context: &Context, standing: &Standing, steps: &mut Steps) -> Result<Written> {
    let (Standing { cube, model, files, .. }, unsurveyed) = (standing, Vec::from_iter(standing.to_survey()));
    let before = cube
        .built
        .survey
        .as_ref()
        .and_then(|path| context.engine.cubes.survey(context, cube.origin.id, path).ok());
    let before = before.filter(|survey| standing.parts.fit_survey(&survey.basis));
    let present = HashSet::<_>::from_iter(files.iter());
    let kept = before.iter().flat_map(|survey| &survey.files).filter(|(file, _)| present.contains(file));
    let (mut survey, source) = (
        Survey { basis: standing.parts.survey_basis(), files: kept.cloned().collect() },
        context.source(&model.fact)?,
    );
    tokio::time::sleep(CLOCK_TICK).await;
    steps.expect(unsurveyed.len() as u64);
    for file in &unsurveyed {
        let tallies = tally(context, model, source.only(vec![*file])?.plan()?).await;
        let tallies = tallies.map_err(|error| about(&files[*file].path.display().to_string(), error))?;
        survey.files.push((files[*file].clone(), tallies));
        steps.advance(1);
    }
    let draft = context.draft(Area::of(cube))?;
    let path = draft.file("survey.json");
    create_in_place(1, &context.engine.warehouse.path(&path), &survey)?;
    Ok(Written {
        draft: Some(draft),
        removed: Vec::new(),
        added: Built { survey: Some(path), ..Built::default() },
    })
}

async fn tally(context: &Context, model: &Model, rows: LogicalPlanBuilder) -> Result<Vec<Tally>> {
    let counted = count(lit(1_i64)).alias("Rows");
    let plan = match &model.partition {
        None => rows.aggregate(Vec::<Expr>::new(), [counted])?,
        Some(partition) => {
            let column = ident(&partition.column.name);
            let bounds = [("Least", Extreme::min()), ("Greatest", Extreme::max())];
            let bounds = bounds.map(|(name, extreme)| extreme.call(vec![column.clone()]).alias(name));
            rows.aggregate([partition.slot_of(column).alias("Slot")], bounds.into_iter().chain([counted]))?
                .sort([ident("Slot").sort(true, true)])?
                .project([
                    ident("Rows"),
                    ident("Slot"),
                    cast(ident("Least"), DataType::Utf8),
                    cast(ident("Greatest"), DataType::Utf8),
                ])?
        }
    };
    let tallies = all_rows(context, plan.build()?, Lane::Parallel).await?.into_iter().filter_map(|row| {
        let ScalarValue::Int64(Some(rows @ 1..)) = row[0] else { return None };
        let text = |place: usize| Some(row.get(place)?.try_as_str()??.to_owned());
        Some(Tally {
            slot: row.get(1).and_then(slot_in),
            rows: rows.cast_unsigned(),
            bounds: text(2).zip(text(3)),
        })
    });
    Ok(tallies.collect())
}
