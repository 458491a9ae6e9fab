//! Counts the rows that new fact files have in each slot.

use std::collections::HashSet;

use cubegate_base::error::{Result, about};
use cubegate_base::rows::time_in;
use cubegate_connectors::files::CLOCK_TICK;
use cubegate_exec::mode::RunMode;
use cubegate_functions::aggregate::Extreme;
use cubegate_storage::catalog::Built;
use datafusion::arrow::datatypes::DataType;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, cast, ident, lit};
use datafusion::scalar::ScalarValue;

use super::StepOutput;
use crate::context::CubeContext;
use crate::journal::JobProgress;
use crate::model::Model;
use crate::segment::{CellStatistics, Survey};
use crate::validity::Validity;

pub async fn survey(
    context: &CubeContext,
    validity: &Validity,
    steps: &mut JobProgress,
) -> Result<StepOutput> {
    let Validity { cube, model, files, .. } = validity;
    let unsurveyed = Vec::from_iter(validity.to_survey());
    let before = cube
        .built
        .survey
        .as_ref()
        .and_then(|path| context.store.cache.survey(&context.store.warehouse, cube.id(), path).ok());
    let before = before.filter(|survey| validity.parts.fit_survey(&survey.basis));
    let present = HashSet::<_>::from_iter(files.iter());
    let kept = before.iter().flat_map(|survey| &survey.files).filter(|(file, _)| present.contains(file));
    let mut survey = Survey { basis: validity.parts.survey_basis(), files: kept.cloned().collect() };
    let source = context.view.source(&model.fact)?;
    tokio::time::sleep(CLOCK_TICK).await;
    steps.expect(unsurveyed.len() as u64);
    for file in &unsurveyed {
        let tallies = tally(context, model, source.only(vec![*file])?.plan()?).await;
        let tallies = tallies.map_err(|error| about(&files[*file].path.display().to_string(), error))?;
        survey.files.push((files[*file].clone(), tallies));
        steps.advance(1);
    }
    let draft = context.draft(cube.area())?;
    let path = draft.file("survey.json");
    context.store.warehouse.stores.create_in_place(&context.store.warehouse.path(&path), &survey)?;
    Ok(StepOutput {
        draft: Some(draft),
        removed: Vec::new(),
        added: Built { survey: Some(path), ..Built::default() },
    })
}

async fn tally(
    context: &CubeContext,
    model: &Model,
    rows: LogicalPlanBuilder,
) -> Result<Vec<CellStatistics>> {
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
    let tallies =
        context.runner.all_rows(plan.build()?, RunMode::Parallel).await?.into_iter().filter_map(|row| {
            let ScalarValue::Int64(Some(rows @ 1..)) = row[0] else { return None };
            let text = |place: usize| Some(row.get(place)?.try_as_str()??.to_owned());
            Some(CellStatistics {
                slot: row.get(1).and_then(time_in),
                rows: rows.cast_unsigned(),
                bounds: text(2).zip(text(3)),
            })
        });
    Ok(tallies.collect())
}
