//! Reads the JSON in which Kylin 2 to 4 store a model and a cube. The fields that we do not read stay in each `rest`.

use cubegate_protocol::{ErrorKind, Result};
use serde::Deserialize;
use serde_json::{Map, Value};

/// Kylin writes null for an empty list.
pub type List<T> = Option<Vec<T>>;
pub type Rest = Map<String, Value>;

pub fn each<T>(list: &List<T>) -> impl Iterator<Item = &T> {
    list.iter().flatten()
}

#[derive(Deserialize)]
pub struct Model {
    pub fact_table: String,
    #[serde(alias = "join_tables")]
    pub lookups: List<Lookup>,
    pub dimensions: List<TableColumns>,
    pub filter_condition: Option<String>,
    pub partition_desc: Option<Partition>,
    #[serde(flatten)]
    pub rest: Rest,
}

#[derive(Deserialize)]
pub struct Lookup {
    pub table: String,
    pub alias: Option<String>,
    pub join: Join,
}

#[derive(Deserialize)]
pub struct Join {
    pub r#type: String,
    pub primary_key: Vec<String>,
    pub foreign_key: Vec<String>,
    #[serde(flatten)]
    pub rest: Rest,
}

#[derive(Deserialize)]
pub struct TableColumns {
    pub table: String,
    pub columns: List<String>,
}

#[derive(Deserialize)]
pub struct Partition {
    pub partition_date_column: Option<String>,
    pub partition_date_format: Option<String>,
    #[serde(flatten)]
    pub rest: Rest,
}

#[derive(Deserialize)]
pub struct Cube {
    pub name: String,
    pub dimensions: List<Dimension>,
    pub measures: List<Measure>,
    pub rowkey: Option<RowKey>,
    pub aggregation_groups: List<Group>,
    pub mandatory_dimension_set_list: List<Vec<String>>,
    /// These ranges are in milliseconds, as is `retention_range`.
    pub auto_merge_time_ranges: List<u64>,
    pub retention_range: Option<u64>,
    #[serde(flatten)]
    pub rest: Rest,
}

#[derive(Deserialize)]
pub struct Dimension {
    pub table: String,
    pub column: Option<String>,
    pub derived: List<String>,
}

#[derive(Deserialize)]
pub struct Measure {
    pub name: String,
    pub function: Function,
}

#[derive(Deserialize)]
pub struct Function {
    pub expression: String,
    pub parameter: Parameter,
    pub returntype: Option<String>,
}

#[derive(Deserialize)]
pub struct Parameter {
    pub r#type: String,
    pub value: String,
    pub next_parameter: Option<Box<Parameter>>,
}

#[derive(Deserialize)]
pub struct RowKey {
    pub rowkey_columns: Vec<RowKeyColumn>,
}

#[derive(Deserialize)]
pub struct RowKeyColumn {
    pub column: String,
    pub encoding: Option<String>,
    #[serde(rename = "isShardBy")]
    pub is_shard_by: Option<bool>,
}

#[derive(Deserialize)]
pub struct Group {
    pub includes: Vec<String>,
    pub select_rule: Rules,
}

impl Group {
    /// Returns the number of cuboids that the group has without a `dim_cap`.
    pub fn cuboid_count(&self) -> f64 {
        let Rules { mandatory_dims, hierarchy_dims, joint_dims, .. } = &self.select_rule;
        let ruled = each(hierarchy_dims).chain(each(joint_dims)).chain(mandatory_dims).flatten().count();
        let either_way = self.includes.len().saturating_sub(ruled) + each(joint_dims).count();
        each(hierarchy_dims).map(|levels| levels.len() as f64 + 1.0).product::<f64>()
            * (either_way as f64).exp2()
    }
}

#[derive(Deserialize)]
pub struct Rules {
    pub mandatory_dims: List<String>,
    pub hierarchy_dims: List<Vec<String>>,
    pub joint_dims: List<Vec<String>>,
    #[serde(flatten)]
    pub rest: Rest,
}

/// Finds the cube and its model. The documents can come in any order, and in lists, as Kylin's API gives them.
pub fn read(documents: Vec<Value>) -> Result<(Model, Cube)> {
    let invalid = |reason: String| ErrorKind::Invalid.error(reason);
    let all = Vec::from_iter(documents.into_iter().flat_map(|document| match document {
        Value::Array(list) => list,
        single => vec![single],
    }));
    if all.iter().any(|it| it.get("all_named_columns").is_some()) {
        return Err(
            ErrorKind::Unsupported.error("this is a model of Kylin 5; those of Kylin 2 to 4 can be imported")
        );
    }
    let cubes = Vec::from_iter(all.iter().filter(|it| it.get("model_name").is_some()));
    let [cube] = cubes[..] else {
        return Err(invalid(format!(
            "one cube description, with a model_name, is needed, and there are {}",
            cubes.len()
        )));
    };
    let model = all.iter().find(|it| it.get("fact_table").is_some() && it["name"] == cube["model_name"]);
    let model = model.ok_or_else(|| {
        invalid(format!("the cube's model {} is not among the descriptions", cube["model_name"]))
    })?;
    Ok((
        Model::deserialize(model).map_err(|cause| invalid(format!("the model: {cause}")))?,
        Cube::deserialize(cube).map_err(|cause| invalid(format!("the cube: {cause}")))?,
    ))
}
