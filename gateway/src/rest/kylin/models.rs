//! Serves a cube's definition as Kylin's clients read it before they build.

use axum::Json;
use axum::extract::{Path, Query};
use cubegate_protocol::documents::{Cube, CubeTable, Measure};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;
use uuid::Uuid;

use super::cubes::{Selection, find};
use crate::rest::Routes;
use crate::rest::caller::Caller;
use crate::rest::failure::Answer;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(kylin_models))
        .routes(routes!(kylin_cube_desc))
        .routes(routes!(kylin_cube_descs))
}

#[derive(Serialize, ToSchema)]
struct JoinDesc {
    r#type: String,
    primary_key: Vec<String>,
    foreign_key: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct Lookup {
    table: String,
    alias: String,
    kind: &'static str,
    join: JoinDesc,
}

#[derive(Serialize, ToSchema)]
struct PartitionDesc {
    partition_date_column: Option<String>,
    partition_date_format: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct ModelDesc {
    uuid: Uuid,
    name: String,
    project: String,
    owner: String,
    fact_table: Option<String>,
    lookups: Vec<Lookup>,
    partition_desc: PartitionDesc,
}

impl From<Cube> for ModelDesc {
    fn from(cube: Cube) -> Self {
        let whole_name = |table: &CubeTable| format!("{}.{}", table.database, table.name);
        let lookups = cube.tables.iter().filter_map(|table| {
            let join = table.join.clone()?;
            let (primary_key, foreign_key) = join.keys.into_iter().map(|key| (key.own, key.foreign)).unzip();
            let join = JoinDesc { r#type: join.kind, primary_key, foreign_key };
            Some(Lookup { table: whole_name(table), alias: table.alias.clone(), kind: "LOOKUP", join })
        });
        let (partition_date_column, format) = cube.partitioning.map(|it| (it.column, it.format)).unzip();
        Self {
            uuid: cube.id,
            fact_table: cube.tables.first().map(whole_name),
            lookups: lookups.collect(),
            name: cube.name,
            project: cube.database,
            owner: cube.owner,
            partition_desc: PartitionDesc { partition_date_column, partition_date_format: format.flatten() },
        }
    }
}

/// The joins of each cube
#[utoipa::path(get, path = "/models", params(Selection), responses((status = OK, body = [ModelDesc])))]
async fn kylin_models(caller: Caller, Query(selection): Query<Selection>) -> Answer<Json<Vec<ModelDesc>>> {
    Ok(Json(selection.cubes(&caller).await?.into_iter().map(ModelDesc::from).collect()))
}

#[derive(Serialize, ToSchema)]
struct DimensionDesc {
    name: String,
    table: String,
    column: String,
    derived: Option<Vec<String>>,
}

#[derive(Serialize, ToSchema)]
struct ParameterDesc {
    r#type: &'static str,
    value: String,
}

#[derive(Serialize, ToSchema)]
struct FunctionDesc {
    expression: String,
    parameter: ParameterDesc,
}

#[derive(Serialize, ToSchema)]
struct MeasureDesc {
    name: String,
    function: FunctionDesc,
}

impl From<Measure> for MeasureDesc {
    fn from(Measure { name, sql }: Measure) -> Self {
        let (function, rest) = sql.split_once('(').unwrap_or((&sql, ""));
        let (function, arguments) =
            (function.trim().to_uppercase(), rest.strip_suffix(')').unwrap_or(rest).trim());
        let (expression, value) = match arguments.split_once(char::is_whitespace) {
            Some((word, columns)) if word.eq_ignore_ascii_case("DISTINCT") => {
                (function + "_DISTINCT", columns)
            }
            _ => (function, arguments),
        };
        let (r#type, value) = if value == "*" { ("constant", "1") } else { ("column", value) };
        Self {
            name,
            function: FunctionDesc {
                expression,
                parameter: ParameterDesc { r#type, value: value.to_owned() },
            },
        }
    }
}

#[derive(Serialize, ToSchema)]
struct CubeDesc {
    uuid: Uuid,
    name: String,
    model_name: String,
    /// Those that are plain columns, since Kylin has no others.
    dimensions: Vec<DimensionDesc>,
    measures: Vec<MeasureDesc>,
}

impl From<Cube> for CubeDesc {
    fn from(cube: Cube) -> Self {
        let dimensions = cube.dimensions.into_iter().filter_map(|it| {
            Some(DimensionDesc {
                table: cube.tables.get(it.table?)?.alias.clone(),
                column: it.column?,
                name: it.name,
                derived: None,
            })
        });
        let row_count = Measure { name: "_COUNT_".to_owned(), sql: "COUNT(*)".to_owned() };
        Self {
            uuid: cube.id,
            model_name: cube.name.clone(),
            name: cube.name,
            dimensions: dimensions.collect(),
            measures: [row_count].into_iter().chain(cube.measures).map(MeasureDesc::from).collect(),
        }
    }
}

/// A cube's dimensions and measures
#[utoipa::path(get, path = "/cube_desc/{cube}/desc", responses((status = OK, body = CubeDesc)))]
async fn kylin_cube_desc(caller: Caller, Path(cube): Path<String>) -> Answer<Json<CubeDesc>> {
    Ok(Json(find(&caller, &cube).await?.into()))
}

/// The same, as a list of one
#[utoipa::path(get, path = "/cube_desc/{cube}", responses((status = OK, body = [CubeDesc])))]
async fn kylin_cube_descs(caller: Caller, Path(cube): Path<String>) -> Answer<Json<[CubeDesc; 1]>> {
    Ok(Json([find(&caller, &cube).await?.into()]))
}
