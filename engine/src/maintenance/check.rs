//! Carries out CHECK WAREHOUSE, which reads all that the catalog names and says how to fix each damaged file.

use std::collections::HashMap;
use std::path::PathBuf;

use cubegate_base::error::{Result, for_client};
use cubegate_base::rows::{TEXT, row, table};
use cubegate_cubes::segment::{Manifest, Survey};
use cubegate_storage::catalog::{Built, Cube, Table};
use cubegate_storage::warehouse::{DataFile, Warehouse, decode_json};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::context::StatementContext;
use crate::job::off_the_workers;

pub const FINDINGS: &[(&str, DataType)] =
    &[("object", TEXT), ("file", TEXT), ("problem", TEXT), ("remedy", TEXT)];

pub struct Damage {
    pub file: PathBuf,
    pub problem: String,
}

/// Finds damaged files. It reads each file once, however many objects share it.
pub struct Inspector<'a> {
    warehouse: &'a Warehouse,
    verdicts: HashMap<String, Option<String>>,
    /// The damage that has been found since the caller last emptied this.
    pub found: Vec<Damage>,
}

impl<'a> Inspector<'a> {
    pub fn new(warehouse: &'a Warehouse) -> Result<Self> {
        warehouse.marks.refresh().map(|()| Self { warehouse, verdicts: HashMap::new(), found: Vec::new() })
    }

    async fn are_whole(&mut self, files: Vec<&DataFile>) -> Result<bool> {
        let mut are_whole = true;
        for file in files {
            if !self.verdicts.contains_key(&file.path) {
                let stored = self.warehouse.locate(file);
                let path = stored.path.clone();
                let problem = off_the_workers(move || stored.verify()).await?;
                self.found.extend(problem.clone().map(|problem| Damage { file: path, problem }));
                self.verdicts.insert(file.path.clone(), problem);
            }
            are_whole &= self.verdicts[&file.path].is_none();
        }
        Ok(are_whole)
    }

    /// Reads a JSON file. If it is damaged or missing, notes that and returns None.
    fn document<T: DeserializeOwned>(&mut self, file: PathBuf) -> Result<Option<T>> {
        let problem =
            match self.warehouse.stores.of(&file).read(&file)?.map(|bytes| decode_json(&file, &bytes)) {
                Some(Ok(content)) => return Ok(Some(content)),
                Some(Err(error)) => for_client(&error).message.replacen(&file.display().to_string(), "it", 1),
                None => "it is missing".to_owned(),
            };
        self.found.push(Damage { file, problem });
        Ok(None)
    }

    pub async fn table(&mut self, table: &Table) -> Result<()> {
        self.are_whole(table.files().iter().map(|file| file.holder()).collect()).await.map(drop)
    }

    /// Checks a cube's files, and returns the undamaged part of what was built.
    pub async fn cube(&mut self, cube: &Cube) -> Result<Built> {
        let mut built = Built { segments: Vec::new(), ..cube.built.clone() };
        let mut is_usable = self.are_whole(cube.built.dictionaries.values().flatten().collect()).await?;
        if let Some(survey) = &cube.built.survey {
            is_usable &= self.document::<Survey>(self.warehouse.path(survey))?.is_some();
        }
        for segment in &cube.built.segments {
            if let Some(manifest) = self.document::<Manifest>(self.warehouse.path(&segment.manifest))? {
                let files = Vec::from_iter(manifest.files());
                built.segments.extend(self.are_whole(files).await?.then(|| segment.clone()));
            }
        }
        Ok(if is_usable { built } else { Built::default() })
    }
}

pub async fn check(context: &StatementContext) -> Result<RecordBatch> {
    let (warehouse, catalog) = (&context.engine.warehouse, &context.view.catalog);
    let mut inspector = Inspector::new(warehouse)?;
    let mut rows = Vec::new();
    let mut report = |inspector: &mut Inspector, object: String, remedy: &str| {
        for Damage { file, problem } in inspector.found.drain(..) {
            rows.push(row![object.as_str(), file.display().to_string(), problem, remedy]);
        }
    };
    if inspector.document::<IgnoredAny>(warehouse.path("warehouse.json"))?.is_some()
        && let Some(problem) = context.engine.log.foreignness()?
    {
        inspector.found.push(Damage { file: warehouse.path("catalog"), problem });
    }
    let remedy = "restore the catalog or warehouse.json from a copy of the warehouse, or go on from a BACKUP";
    report(&mut inspector, "the warehouse".to_owned(), remedy);
    for (file, is_needed) in context.engine.log.files()? {
        inspector.document::<IgnoredAny>(file.clone())?;
        // The clean-up may have removed the file meanwhile.
        if warehouse.stores.of(&file).find(&file)?.is_none() {
            inspector.found.clear();
        }
        let remedy = match is_needed {
            true => "run BACKUP while this engine lives, and go on from that backup",
            false => "remove the file; others hold the same",
        };
        report(&mut inspector, "the catalog".to_owned(), remedy);
    }
    for table in catalog.tables() {
        inspector.table(table).await?;
        let remedy = "restore the file from a backup, or overwrite or drop its partition";
        report(&mut inspector, table.object().to_string(), remedy);
    }
    for cube in catalog.cubes() {
        inspector.cube(cube).await?;
        report(&mut inspector, cube.object().to_string(), &format!("BUILD CUBE {}", cube.name.sql()));
    }
    table(FINDINGS, rows)
}
