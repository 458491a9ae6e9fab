//! Finds where in the statement's text an error is, and words it for the user.

use std::ops::ControlFlow;

use cubegate_base::error::{failure, for_client, shows_a_tree, wrap};
use cubegate_protocol::ErrorKind;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::ast::{self, Function, Spanned};
use datafusion::sql::sqlparser::tokenizer::Location;

/// Finds where a part of the syntax tree begins, without walking all of it.
pub fn first_place(written: &impl ast::Visit) -> Location {
    struct First;
    impl ast::Visitor for First {
        type Break = Location;

        fn pre_visit_select(&mut self, select: &ast::Select) -> ControlFlow<Location> {
            ControlFlow::Break(select.select_token.0.span.start)
        }

        fn pre_visit_expr(&mut self, part: &ast::Expr) -> ControlFlow<Location> {
            let place = match part {
                ast::Expr::Function(function) => place_of(&function.name),
                ast::Expr::Case { case_token, .. } => case_token.0.span.start,
                ast::Expr::Identifier(_)
                | ast::Expr::CompoundIdentifier(_)
                | ast::Expr::Value(_)
                | ast::Expr::TypedString(_) => place_of(part),
                _ => Location::empty(),
            };
            if place.line > 0 { ControlFlow::Break(place) } else { ControlFlow::Continue(()) }
        }
    }
    written.visit(&mut First).break_value().unwrap_or(Location::empty())
}

pub fn place_of(written: &impl Spanned) -> Location {
    written.span().start
}

pub fn place_of_call(function: &Function) -> Location {
    Some(place_of(&function.name)).filter(|place| place.line > 0).unwrap_or_else(|| place_of(function))
}

/// Rewords an error for the user. DataFusion prints its own trees in some errors, and takes others for its own bugs.
pub fn in_users_words(error: &DataFusionError, sql: &str) -> DataFusionError {
    if shows_a_tree(error) {
        return failure!(Unsupported, "{sql:.200} is not supported");
    }
    let mut error = for_client(error);
    if error.kind == ErrorKind::Internal {
        error = ErrorKind::Invalid.error(format!("the types do not fit in {sql:.200}"));
    }
    wrap(error)
}
