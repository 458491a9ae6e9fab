//! Tests that run twice: in `e2e` on the local registry, and in `ensemble` on ZooKeeper.

mod conformance;
mod engine_life;
mod gateways;
mod launching;
mod sharing;
