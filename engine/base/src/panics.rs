//! Turns a panic into an error, so that it fails only one operation.

use std::any::Any;
use std::panic::AssertUnwindSafe;

use cubegate_protocol::{Error, ErrorKind, Result};
use futures::FutureExt;

use crate::work::canceled;

pub async fn contain_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(panicked(&*panic)))
}

fn text_of(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("a panic without a message")
}

/// Whether the panic comes from work that was waiting for a server when its threads were stopped. Such work panics at
/// its next timer, which is no fault.
pub fn is_abandonment(panic: &(dyn Any + Send)) -> bool {
    text_of(panic).contains("context was found, but it is being shutdown")
}

fn panicked(panic: &(dyn Any + Send)) -> Error {
    match is_abandonment(panic) {
        true => canceled(),
        false => ErrorKind::Internal.error(format!("internal error, a bug in Cubegate: {}", text_of(panic))),
    }
}
