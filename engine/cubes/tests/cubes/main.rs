//! Routing, validity and planning, on a real warehouse in a temporary folder and without any process.

mod reuse;
mod routing;
mod site;
mod validity;
