//! Presents a segment's files, such as a cuboid or a lookup's snapshot, as a table that plans can scan.

use std::sync::Arc;

use async_trait::async_trait;
use cubegate_base::error::Result;
use cubegate_connectors::format::{FileSplit, scan_for_cluster};
use cubegate_scan::{BlockScan, Conversion, OpenFile, Origin, ScanCache, ScanFile, ScanTable};
use cubegate_storage::warehouse::{DataFile, Warehouse};
use datafusion::arrow::array::new_null_array;
use datafusion::arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{TableReference, project_schema};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;

pub struct CuboidTable {
    schema: SchemaRef,
    files: Vec<DataFile>,
    warehouse: Warehouse,
}

impl std::fmt::Debug for CuboidTable {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_tuple("CuboidTable").field(&self.files).finish()
    }
}

impl CuboidTable {
    /// The name that a cuboid has in a plan.
    pub const NAME: &str = "cuboid";

    pub fn scan_of<'a>(
        name: TableReference,
        fields: Fields,
        files: impl IntoIterator<Item = &'a DataFile>,
        warehouse: &Warehouse,
    ) -> Result<LogicalPlanBuilder> {
        let (schema, files) = (Arc::new(Schema::new(fields)), files.into_iter().cloned().collect());
        LogicalPlanBuilder::scan(
            name,
            provider_as_source(Arc::new(Self { schema, files, warehouse: warehouse.clone() })),
            None,
        )
    }

    /// A lookup's snapshot may lack a column that came later, or have it in a narrower type.
    fn open(&self, file: &DataFile, columns: &Fields, cache: &ScanCache) -> Result<ScanFile> {
        let version = (file.path.clone().into(), file.size, 0, 0);
        let opened = match cache.file(&version) {
            Some(opened) => opened,
            None => {
                let opened = Arc::new(OpenFile::of_segment(&self.warehouse, file)?);
                cache.keep_file(version, opened.clone());
                opened
            }
        };
        let origin = |column: &FieldRef| match opened.schema.fields().find(column.name()) {
            Some((place, _)) => Origin::Stored(place, Conversion::cast(column.data_type().clone())),
            None => Origin::Constant(new_null_array(column.data_type(), 1)),
        };
        Ok(ScanFile { columns: columns.iter().map(origin).collect(), file: opened, rows: None })
    }
}

#[async_trait]
impl TableProvider for CuboidTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (schema, cache) = (project_schema(&self.schema, projection)?, ScanCache::of(session)?);
        if cubegate_connectors::format::is_for_cluster(session) {
            let splits =
                Vec::from_iter(self.files.iter().map(|file| FileSplit::from(self.warehouse.locate(file))));
            let with_rows = splits.iter().zip(self.files.iter().map(|file| file.rows as usize));
            return scan_for_cluster(session, TableSchema::builder(schema).build(), with_rows, &[], 0);
        }
        let files =
            self.files.iter().map(|file| self.open(file, schema.fields(), &cache)).collect::<Result<_>>()?;
        let table = ScanTable { subject: None, schema, files, cache };
        Ok(Arc::new(BlockScan::new(table, session.config().target_partitions())))
    }
}
