//! Builds and inspects small parts of sqlparser's syntax trees.

use datafusion::sql::sqlparser::ast::{
    CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, Value,
};

pub fn take(expression: &mut Expr) -> Expr {
    std::mem::replace(expression, Expr::value(Value::Null))
}

pub fn text(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

pub fn text_in(expression: &Expr) -> Option<&str> {
    match expression {
        Expr::Value(literal) => match &literal.value {
            Value::SingleQuotedString(text) | Value::DoubleQuotedString(text) => Some(text),
            _ => None,
        },
        _ => None,
    }
}

pub fn cast(value: Expr, data_type: DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: value.into(), data_type, array: false, format: None }
}

pub fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Function {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(argument.into())).collect();
    Function {
        name: Ident::new(name).into(),
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    }
}

/// Returns the function's name, in lower case unless it is qualified.
pub fn name_of(function: &Function) -> String {
    match function.name.0.as_slice() {
        [only] => only.as_ident().map(|name| name.value.to_lowercase()).unwrap_or_default(),
        _ => function.name.to_string(),
    }
}

/// Returns the call's arguments, or `None` unless all of them are unnamed expressions.
pub fn arguments_of(function: &mut Function) -> Option<Vec<&mut Expr>> {
    let FunctionArguments::List(list) = &mut function.args else { return None };
    let plain = list.args.iter_mut().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => Some(expression),
        _ => None,
    });
    plain.collect()
}

/// Returns the call's first clause that only an aggregate or a window function can have.
pub fn modifier_of(function: &Function) -> Option<&'static str> {
    let list = if let FunctionArguments::List(list) = &function.args { Some(list) } else { None };
    let modifiers = [
        (list.is_some_and(|list| list.duplicate_treatment.is_some()), "DISTINCT"),
        (list.is_some_and(|list| !list.clauses.is_empty()), "a clause among its arguments"),
        (function.filter.is_some(), "FILTER"),
        (function.over.is_some(), "OVER"),
        (function.null_treatment.is_some(), "IGNORE NULLS"),
        (!function.within_group.is_empty(), "WITHIN GROUP"),
    ];
    modifiers.into_iter().find(|(is_there, _)| *is_there).map(|(_, modifier)| modifier)
}

pub fn is_number(expression: &Expr) -> bool {
    let operand = if let Expr::UnaryOp { expr, .. } = expression { expr } else { expression };
    matches!(operand, Expr::Value(literal) if matches!(literal.value, Value::Number(..)))
}

pub fn column_in(expression: &Expr) -> Option<&Ident> {
    match expression {
        _ if variable_in(expression).is_some() => None,
        Expr::Identifier(column) if !column.value.eq_ignore_ascii_case("current_user") => Some(column),
        Expr::CompoundIdentifier(parts) => parts.last(),
        Expr::Nested(inner) => column_in(inner),
        _ => None,
    }
}

/// Returns the variable's name in lower case, with its `@`, if the expression is a variable.
pub fn variable_in(expression: &Expr) -> Option<String> {
    let parts = match expression {
        Expr::Identifier(name) => std::slice::from_ref(name),
        Expr::CompoundIdentifier(parts) => parts,
        _ => return None,
    };
    let is_variable = |first: &Ident| first.quote_style.is_none() && first.value.starts_with('@');
    is_variable(parts.first()?)
        .then(|| Vec::from_iter(parts.iter().map(|part| part.value.to_lowercase())).join("."))
}
