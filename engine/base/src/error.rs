//! Makes the engine's errors, and turns them into errors for clients.
//!
//! Inside the engine every failure is a `DataFusionError`. Our own errors are wrapped in its `External` variant.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use cubegate_conf::ConfError;
use cubegate_protocol::Error;
use cubegate_protocol::text::type_name;
use datafusion::arrow::error::ArrowError;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use regex::{Captures, Regex};
use tokio::task::JoinError;

pub use cubegate_protocol::ErrorKind;
pub use datafusion::error::Result;

/// `failure!(Kind, "format", …)` makes an error of that [`ErrorKind`].
#[macro_export]
macro_rules! failure {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::wrap($crate::error::ErrorKind::$kind.error(format!($($message)+)))
    };
}
pub use failure;

/// Returns a [`failure!`].
#[macro_export]
macro_rules! bail {
    ($($failure:tt)+) => { return Err($crate::failure!($($failure)+)) };
}
pub use bail;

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

/// Returns a function for `map_err` that reports the failure of `action`, such as "read", on a file.
pub fn on_file<E: std::fmt::Display>(action: &str, path: &Path) -> impl Fn(E) -> DataFusionError {
    move |cause| failure!(Storage, "cannot {action} {}: {cause}", path.display())
}

/// Puts `subject` before the error's message and keeps its kind.
pub fn about(subject: &str, error: DataFusionError) -> DataFusionError {
    let Error { kind, message } = for_client(&error);
    wrap(kind.error(format!("{subject}: {message}")))
}

/// Returns "; did you mean 'x'?" if one of `known` is close to `name`, and otherwise an empty string.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let nearest = known.into_iter().map(|known| (strsim::damerau_levenshtein(name, known), known)).min();
    match nearest {
        Some((distance, known)) if distance <= name.len() / 3 => format!("; did you mean '{known}'?"),
        _ => String::new(),
    }
}

/// Rewords a message of DataFusion's or Arrow's: drops the boilerplate around it, and uses SQL's names for types.
fn own_words(text: &str) -> String {
    static NOISE: LazyLock<Regex> = LazyLock::new(|| {
        let lead = r"^.*coercion failed with: (External error|Error during planning|Execution error): |^(Compute|Invalid argument) error: |^Spark ";
        Regex::new(&format!(r"(?s){lead}|\.? ?No function matches .*|\.? You might need to add .*"))
            .expect("it is valid")
    });
    static TYPES: LazyLock<Regex> = LazyLock::new(|| {
        let plain = r"Utf8View|LargeUtf8|Utf8|BinaryView|U?Int(8|16|32|64)|Float(32|64)|Date32|Boolean";
        let nested = r"(Decimal128|Timestamp|Time64|Duration|Interval|List|Struct|Map)\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)";
        Regex::new(&format!(r"'[^'(]*'|\b({plain})\b|\b{nested}")).expect("it is valid")
    });
    let in_sql =
        |found: &Captures| found[0].parse().map_or_else(|_| found[0].to_owned(), |it| type_name(&it));
    static MISFITS: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
        [
            (r"\b(Int(8|16|32|64))Array\b", "$1"),
            (r"a Decimal128 of", "a decimal of"),
            (
                r"(?s)^.*Failed to coerce arguments to satisfy a call to '(\w+)' function: coercion from (.*) to the signature .*",
                "$1 does not take arguments of the types $2",
            ),
            (
                r"(?s)^.*Function '(\w+)' (?:requires|expects) .* but received .* \(DataType: (.*)\)\.?$",
                "$1 does not take an argument of type $2",
            ),
        ]
        .map(|(theirs, ours)| (Regex::new(theirs).expect("it is valid"), ours))
    });
    let text = NOISE.replace_all(text, "").into_owned();
    let text = MISFITS.iter().fold(text, |text, (theirs, ours)| theirs.replace(&text, *ours).into_owned());
    TYPES.replace_all(&text, in_sql).into_owned()
}

/// Whether DataFusion has printed one of its trees or plans into the message.
pub fn shows_a_tree(error: &DataFusionError) -> bool {
    let (DataFusionError::Plan(text) | DataFusionError::NotImplemented(text)) = error.find_root() else {
        return false;
    };
    text.contains(" { ") || text.contains("Span(") || text.starts_with("Plan: [")
}

pub fn for_client(error: &DataFusionError) -> Error {
    use DataFusionError as Df;
    let root = error.find_root();
    match root {
        _ if shows_a_tree(root) => {
            tracing::error!("{root}");
            ErrorKind::Internal.error("the statement could not be planned; the engine's log has the details")
        }
        Df::IoError(_) | Df::ArrowError(..) if root.to_string().contains("max_temp_directory_size") => ErrorKind::Exhausted
            .error("the statement needs more disk space than engine.scratch.size allows, or than half of what was free"),
        // A `JoinError` reports a panic in a task that DataFusion spawned.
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
                format!("the statement is nested more than {} levels deep", DEEPEST_NESTING)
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
        // DataFusion reports these wrong arguments as a bug of its own.
        Df::Plan(text)
            if let Some((_, call)) =
                text.split_once("No function matches the given name and argument types ")
                && text.starts_with("Internal error") =>
        {
            ErrorKind::Invalid
                .error(format!("the function does not take such arguments: {}", own_words(call)))
        }
        Df::Plan(text) | Df::Configuration(text) => ErrorKind::Invalid.error(own_words(text)),
        Df::NotImplemented(text) => {
            ErrorKind::Unsupported.error(format!("not supported: {}", own_words(text)))
        }
        Df::Execution(text) if text.contains("coercion failed with") => {
            ErrorKind::Invalid.error(own_words(text))
        }
        Df::Execution(text) => ErrorKind::Data.error(own_words(text)),
        Df::ArrowError(cause, _) => match cause.as_ref() {
            ArrowError::ParquetError(_) | ArrowError::IoError(..) => {
                ErrorKind::Storage.error(cause.to_string())
            }
            ArrowError::DivideByZero => ErrorKind::DivisionByZero.error("division by zero"),
            ArrowError::ArithmeticOverflow(_) => ErrorKind::OutOfRange.error(cause.to_string()),
            _ => ErrorKind::Data.error(own_words(&cause.to_string())),
        },
        Df::ParquetError(_) | Df::ObjectStore(_) | Df::IoError(_) => {
            ErrorKind::Storage.error(root.strip_backtrace())
        }
        Df::ResourcesExhausted(text) => ErrorKind::Exhausted
            .error(format!("the statement needs more memory than engine.memory allows: {text}")),
        _ => ErrorKind::Internal.error(root.strip_backtrace()),
    }
}

/// The deepest nesting of parentheses and subqueries that a statement may have.
pub const DEEPEST_NESTING: usize = 200;

pub fn invalid_setting(error: ConfError) -> DataFusionError {
    failure!(Invalid, "{error}")
}
