//! Inside the engine every failure is a `DataFusionError`. Ours ride in its `External` variant.

use std::path::Path;
use std::sync::Arc;

use cubegate_protocol::{Error, ErrorKind};
use datafusion::arrow::error::ArrowError;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;

use tokio::task::JoinError;

pub use datafusion::error::Result;

/// `failure!(Kind, "format", …)` makes an error of that [`ErrorKind`].
macro_rules! failure {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::wrap(cubegate_protocol::ErrorKind::$kind.error(format!($($message)+)))
    };
}

/// Returns a [`failure!`].
macro_rules! bail {
    ($($failure:tt)+) => { return Err($crate::error::failure!($($failure)+)) };
}
pub(crate) use {bail, failure};

pub fn wrap(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// A server has not answered as it should, so nothing is known of its files.
#[derive(Debug)]
pub struct Outage(pub String);

impl std::fmt::Display for Outage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Outage {}

pub fn is_outage(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::External(cause) if cause.is::<Outage>())
}

/// For `map_err`: the failure of `action`, such as "read", on a file.
pub fn on_file<E: std::fmt::Display>(action: &str, path: &Path) -> impl Fn(E) -> DataFusionError {
    move |cause| failure!(Storage, "cannot {action} {}: {cause}", path.display())
}

/// Puts `subject` before the error's message and keeps its kind.
pub fn about(subject: &str, error: DataFusionError) -> DataFusionError {
    let Error { kind, message } = for_client(&error);
    wrap(kind.error(format!("{subject}: {message}")))
}

/// "; did you mean 'x'?" if one of `known` is close to `name`.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let nearest = known.into_iter().map(|known| (strsim::damerau_levenshtein(name, known), known)).min();
    match nearest {
        Some((distance, known)) if distance <= name.len() / 3 => format!("; did you mean '{known}'?"),
        _ => String::new(),
    }
}

/// DataFusion buries the complaint of one of our functions about its arguments in words of its own.
fn own_words(text: &str) -> &str {
    let buried = text.split_once("coercion failed with: External error: ").map_or(text, |(_, ours)| ours);
    if buried.len() < text.len() {
        buried.split(". No function matches").next().unwrap_or(buried)
    } else {
        text
    }
}

pub fn for_client(error: &DataFusionError) -> Error {
    use DataFusionError as Df;
    let root = error.find_root();
    match root {
        // A panic in a task that DataFusion spawned.
        Df::External(cause) if cause.is::<Arc<JoinError>>() => ErrorKind::Internal.error(cause.to_string()),
        Df::External(cause) if cause.is::<Outage>() => ErrorKind::Storage.error(cause.to_string()),
        Df::External(cause) => {
            cause.downcast_ref::<Error>().cloned().unwrap_or_else(|| ErrorKind::Data.error(cause.to_string()))
        }
        Df::SQL(cause, _) => ErrorKind::Syntax.error(match cause.as_ref() {
            ParserError::TokenizerError(text) | ParserError::ParserError(text) => {
                format!("syntax error: {text}")
            }
            ParserError::RecursionLimitExceeded => {
                format!("the statement is nested more than {} levels deep", crate::sql::DEEPEST_NESTING)
            }
        }),
        Df::SchemaError(cause, _) => match cause.as_ref() {
            SchemaError::FieldNotFound { field, valid_fields } => {
                let hint = suggestion(&field.name, valid_fields.iter().map(|column| column.name.as_str()));
                ErrorKind::ColumnNotFound.error(format!("column '{}' not found{hint}", field.flat_name()))
            }
            SchemaError::AmbiguousReference { field } => ErrorKind::AmbiguousColumn
                .error(format!("column '{}' is ambiguous; name its table", field.name)),
            other => ErrorKind::Invalid.error(other.to_string()),
        },
        Df::Plan(text) if text.starts_with("Invalid function") => {
            ErrorKind::FunctionNotFound.error(text.replace('\n', " "))
        }
        // It takes this for a bug of its own.
        Df::Plan(text)
            if let Some((_, call)) =
                text.split_once("No function matches the given name and argument types ")
                && text.starts_with("Internal error") =>
        {
            let call = call.split(". You might").next().unwrap_or(call);
            ErrorKind::Invalid.error(format!("the function does not take such arguments: {call}"))
        }
        Df::Plan(text) | Df::Configuration(text) => {
            ErrorKind::Invalid.error(own_words(text).replace("While expanding wildcard, ", ""))
        }
        Df::NotImplemented(text) => ErrorKind::Unsupported.error(format!("not supported: {text}")),
        Df::Execution(text) => ErrorKind::Data.error(text),
        Df::ArrowError(cause, _) => match cause.as_ref() {
            ArrowError::ParquetError(_) | ArrowError::IoError(..) => {
                ErrorKind::Storage.error(cause.to_string())
            }
            ArrowError::DivideByZero => ErrorKind::DivisionByZero.error("division by zero"),
            ArrowError::ArithmeticOverflow(_) => ErrorKind::OutOfRange.error(cause.to_string()),
            _ => ErrorKind::Data.error(cause.to_string()),
        },
        Df::ParquetError(_) | Df::ObjectStore(_) | Df::IoError(_) => {
            ErrorKind::Storage.error(root.strip_backtrace())
        }
        Df::ResourcesExhausted(text) => ErrorKind::Exhausted
            .error(format!("the statement needs more memory than engine.memory allows: {text}")),
        _ => ErrorKind::Internal.error(root.strip_backtrace()),
    }
}
